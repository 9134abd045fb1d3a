// NCCL's interface on host memory, through MPI, for one group of all ranks.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  char bytes[128];
} UniqueId;

enum { kInvalidArgument = 4, kInvalidUsage = 5, kUint8 = 1, kFloat32 = 7 };
static int the_communicator;

static MPI_Op reduction_of(int code) {
  const MPI_Op all[] = {MPI_SUM, MPI_PROD, MPI_MAX, MPI_MIN};
  return all[code];
}

static int refuses(int type, int wanted, void* communicator, const char* stream) {
  if (type != wanted || communicator != &the_communicator || strcmp(stream, "stream") != 0)
    return 1;
  puts("fake NCCL ran");
  return 0;
}

const char* ncclGetErrorString(int code) {
  return code == kInvalidUsage ? "invalid usage" : "other";
}

int ncclGetUniqueId(UniqueId* id) {
  memset(id, 42, sizeof *id);
  return 0;
}

int ncclCommInitRank(void** communicator, int ranks, UniqueId id, int rank) {
  int size, own;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Comm_rank(MPI_COMM_WORLD, &own);
  if (own == 1 && strcmp(getenv("FAKE_NCCL_FAULT"), "refuses") == 0) return kInvalidUsage;
  if (ranks != size || rank != own || id.bytes[0] != 42 || id.bytes[127] != 42) {
    return kInvalidArgument;
  }
  *communicator = &the_communicator;
  return 0;
}

int ncclAllGather(const void* in, void* out, size_t count, int type, void* comm, void* stream) {
  if (refuses(type, kUint8, comm, stream)) return kInvalidArgument;
  return MPI_Allgather(in, count, MPI_BYTE, out, count, MPI_BYTE, MPI_COMM_WORLD);
}

int ncclReduceScatter(const void* in, void* out, size_t count, int type, int reduction, void* comm,
                      void* stream) {
  if (refuses(type, kFloat32, comm, stream)) return kInvalidArgument;
  return MPI_Reduce_scatter_block(in, out, count, MPI_FLOAT, reduction_of(reduction),
                                  MPI_COMM_WORLD);
}

int ncclAllReduce(const void* in, void* out, size_t count, int type, int reduction, void* comm,
                  void* stream) {
  if (refuses(type, kFloat32, comm, stream)) return kInvalidArgument;
  return MPI_Allreduce(in, out, count, MPI_FLOAT, reduction_of(reduction), MPI_COMM_WORLD);
}

int ncclBroadcast(const void* in, void* out, size_t count, int type, int root, void* comm,
                  void* stream) {
  if (refuses(type, kUint8, comm, stream)) return kInvalidArgument;
  memmove(out, in, count);
  return MPI_Bcast(out, count, MPI_BYTE, root, MPI_COMM_WORLD);
}
