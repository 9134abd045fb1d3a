name: tinforge
channels:
  - conda-forge
dependencies:
  # Toolchain
  - gxx_linux-64 15.3.*
  - sysroot_linux-64 2.28.*
  - cmake 4.4.*
  - ninja 1.*
  - ccache 4.*
  - mold 2.40.*
  - patchelf 0.*
  # Libraries
  - libonnx 1.22.0.*
  - onednn 3.13.* threadpool*
  - libhwy 1.4.*
  - cli11 2.*
  - nlohmann_json 3.*
  - rapidjson 1.1.*
  - libabseil  # As libprotobuf pins it.
  - fmt 12.2.*
  - xxhash 0.8.*
  - libzip 1.*
  - openssl 3.*
  - yaml-cpp 0.8.*
  # Only for their headers.
  - dlpack 1.3.*
  - onnxruntime-cpp 1.24.2 *cpu
  # NVIDIA's headers, and NVRTC for the tests. The libraries are found at run time, never linked.
  - cuda-version 13.0.*
  - cuda-cudart-dev_linux-64 13.0.*
  - cuda-crt-dev_linux-64 13.0.*
  - cuda-nvrtc-dev 13.0.*
  - cuda-nvtx-dev 13.0.*
  - libcublas-dev 13.*
  - libcudnn-dev 9.*
  # Tests and lint
  - gtest 1.*
  - pkg-config 0.29.*
  - openmpi 4.1.*
  - clang-tools 22.*
  - clang-22 22.*
  - python 3.12.*
  - pip
