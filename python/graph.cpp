#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>

#include "dimension.hpp"

namespace tinforge::python {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)
using G = GraphBuilder;
using V = GraphValue;
using Path = std::filesystem::path;
/// One number stands for a list of it.
using List = std::variant<std::int64_t, Sizes>;
using Binary = V (*)(const GraphOperand&, const GraphOperand&);

Sizes to_list(const List& list) {
  return list.index() == 0 ? Sizes{std::get<0>(list)} : std::get<1>(list);
}

std::string dtype_name(nb::handle type) {
  if (nb::isinstance<nb::str>(type)) return nb::cast<std::string>(type);
  return nb::cast<std::string>(nb::module_::import_("numpy").attr("dtype")(type).attr("name"));
}

V constant_of(G graph, nb::handle array) {
  return graph.constant(
      host_array(nb::module_::import_("tinforge._arrays").attr("to_host")(array)));
}

// An array becomes a constant of its own type, and NumPy's scalars count as Python's numbers.
std::optional<GraphOperand> operand_beside(const V& x, nb::handle other) {
  GraphOperand operand;
  const nb::module_ numpy = nb::module_::import_("numpy");
  if (nb::isinstance(other, numpy.attr("generic")))
    return nb::try_cast(other.attr("item")(), operand) ? std::optional(operand) : std::nullopt;
  if (nb::hasattr(other, "__array__") || nb::hasattr(other, "__dlpack__"))
    return constant_of(x.graph(), other);
  return nb::try_cast(other, operand) ? std::optional(operand) : std::nullopt;
}

V multiply_matrices(const GraphOperand& a, const GraphOperand& b) {
  if (!std::holds_alternative<V>(a) || !std::holds_alternative<V>(b))
    throw ModelError("both operands of @ must be tensors");
  return std::get<V>(a).graph().matmul(std::get<V>(a), std::get<V>(b));
}

G graph_of(const GraphOperand& a, const GraphOperand& b) {
  return std::get<V>(std::holds_alternative<V>(a) ? a : b).graph();
}

void bind_operators(nb::class_<V>& value) {
  const auto bind = [&](const char* name, Binary apply, bool is_reflected) {
    value.def(
        name,
        [apply, is_reflected](const V& x, nb::handle other) {
          const std::optional<GraphOperand> y = operand_beside(x, other);
          if (!y) {
            throw nb::type_error(("a graph's value can meet another, a number or an array, not " +
                                  nb::cast<std::string>(other.type().attr("__name__")))
                                     .c_str());
          }
          return is_reflected ? apply(*y, x) : apply(x, *y);
        },
        nb::is_operator());
  };
  const auto both_ways = [&](const char* name, const char* reflected, Binary apply) {
    bind(name, apply, false);
    if (reflected != nullptr) bind(reflected, apply, true);
  };
  both_ways("__add__", "__radd__", &tinforge::operator+);
  both_ways("__sub__", "__rsub__", &tinforge::operator-);
  both_ways("__mul__", "__rmul__", &tinforge::operator*);
  both_ways("__truediv__", "__rtruediv__", &tinforge::operator/);
  both_ways("__and__", "__rand__", &tinforge::operator&);
  both_ways("__or__", "__ror__", &tinforge::operator|);
  both_ways("__rshift__", "__rrshift__", &tinforge::operator>>);
  both_ways("__lt__", nullptr, &tinforge::operator<);
  both_ways("__le__", nullptr, &tinforge::operator<=);
  both_ways("__gt__", nullptr, &tinforge::operator>);
  both_ways("__ge__", nullptr, &tinforge::operator>=);
  both_ways("__matmul__", "__rmatmul__", &multiply_matrices);
  both_ways("__pow__", "__rpow__",
            [](const GraphOperand& a, const GraphOperand& b) { return graph_of(a, b).pow(a, b); });
  // Python's own == and truth would quietly speak of the objects, not of the tensors.
  both_ways("__eq__", nullptr, [](const GraphOperand& a, const GraphOperand& b) {
    return graph_of(a, b).equal(a, b);
  });
  both_ways("__ne__", nullptr, [](const GraphOperand& a, const GraphOperand& b) {
    return ~graph_of(a, b).equal(a, b);
  });
  // NumPy would apply an operator to each of an array's elements, and make an array of objects.
  value.attr("__array_ufunc__") = nb::none();
  value
      .def("__bool__",
           [](const V&) -> bool {
             throw ModelError("a graph's value has no truth until it runs; use where()");
           })
      .def("__neg__", [](const V& x) { return -x; })
      .def("__invert__", [](const V& x) { return ~x; });
}

void bind_value(nb::module_& module) {
  nb::class_<V> value(module, "GraphValue", "A tensor of a graph that is being built.");
  value.def_prop_ro("dtype", [](const V& x) { return std::string(name_of(x.type())); })
      .def_prop_ro("shape", [](const V& x) { return nb::tuple(nb::cast(to_sizes(x.shape()))); })
      .def_prop_ro(
          "T", [](const V& x) { return x.transpose(); }, "With the last two axes swapped.")
      .def(
          "cast", [](const V& x, nb::handle type) { return x.cast(type_named(dtype_name(type))); },
          "dtype"_a)
      .def(
          "reshape",
          [](const V& x, const std::vector<Size>& shape) {
            return x.reshape(to_dimensions(shape));
          },
          "shape"_a)
      .def("transpose", &V::transpose, "order"_a = Sizes())
      .def(
          "broadcast_to",
          [](const V& x, const std::vector<Size>& shape) {
            return x.broadcast_to(to_dimensions(shape));
          },
          "shape"_a)
      .def(
          "slice",
          [](const V& x, int axis, const Size& start, const Size& count) {
            return x.slice(axis, to_dimension(start), to_dimension(count));
          },
          "axis"_a, "start"_a, "count"_a);
  bind_operators(value);

  nb::class_<GraphWeights>(module, "GraphWeights", "The tensors of safetensors files, by name.")
      .def("__getitem__", &GraphWeights::operator[])
      .def("__contains__", &GraphWeights::contains)
      .def_prop_ro("names", &GraphWeights::names)
      .def_prop_ro("metadata", &GraphWeights::metadata);
}

void bind_sources(nb::class_<G>& builder) {
  builder
      .def(
          "input",
          [](G& g, const std::string& name, nb::handle type, const std::vector<Size>& shape) {
            return g.input(name, type_named(dtype_name(type)), to_dimensions(shape));
          },
          "name"_a, "dtype"_a, "shape"_a)
      .def("output", &G::output, "name"_a, "value"_a)
      .def("constant", &constant_of, "array"_a)
      .def(
          "weights",
          [](G& g, const std::variant<Path, std::vector<Path>>& paths) {
            if (paths.index() == 0) return g.weights({std::get<0>(paths).string()});
            return g.weights(
                std::vector<std::string>(std::get<1>(paths).begin(), std::get<1>(paths).end()));
          },
          "paths"_a = nb::tuple())
      .def(
          "size", [](G& g, const Size& size) { return g.size(to_dimension(size)); }, "size"_a)
      .def("arange", [](G& g, const Size& size) { return g.arange(to_dimension(size)); }, "size"_a);
}

void bind_arithmetic(nb::class_<G>& builder) {
  for (const auto& [name, method] : {std::pair("abs", &G::abs),
                                     {"floor", &G::floor},
                                     {"exp", &G::exp},
                                     {"log", &G::log},
                                     {"sqrt", &G::sqrt},
                                     {"sin", &G::sin},
                                     {"cos", &G::cos},
                                     {"tanh", &G::tanh},
                                     {"erf", &G::erf},
                                     {"sigmoid", &G::sigmoid},
                                     {"relu", &G::relu},
                                     {"silu", &G::silu},
                                     {"gelu", &G::gelu},
                                     {"gelu_tanh", &G::gelu_tanh}}) {
    builder.def(name, method, "x"_a);
  }
  for (const auto& [name, method] : {std::pair("pow", &G::pow),
                                     {"minimum", &G::minimum},
                                     {"maximum", &G::maximum},
                                     {"equal", &G::equal}}) {
    builder.def(name, method, "a"_a, "b"_a);
  }
  for (const auto& [name, method] :
       {std::pair("sum", &G::sum), {"mean", &G::mean}, {"max", &G::max}, {"min", &G::min}}) {
    builder.def(
        name,
        [method](G& g, const V& x, const List& axis, bool keepdims) {
          return (g.*method)(x, to_list(axis), keepdims);
        },
        "x"_a, "axis"_a, "keepdims"_a = false);
  }
  builder.def("where", &G::where, "condition"_a, "a"_a, "b"_a)
      .def("argmax", &G::argmax, "x"_a, "axis"_a, "keepdims"_a = false)
      .def("cumsum", &G::cumsum, "x"_a, "axis"_a)
      .def(
          "top_k", [](G& g, const V& x, const Size& k) { return g.top_k(x, to_dimension(k)); },
          "x"_a, "k"_a)
      .def("scatter", &G::scatter, "cache"_a, "update"_a, "starts"_a, "axis"_a)
      .def("concat", &G::concat, "parts"_a, "axis"_a)
      .def("gather", &G::gather, "x"_a, "indices"_a, "axis"_a = 0)
      .def("pad", &G::pad, "x"_a, "axis"_a, "before"_a, "after"_a);
}

void bind_layers(nb::class_<G>& builder) {
  builder.def("matmul", &G::matmul, "a"_a, "b"_a)
      .def(
          "quantize",
          [](G& g, const V& x, const V& scale, nb::handle dtype, const G::Optional& zero_point,
             int axis, std::int64_t block_size) {
            return g.quantize(x, scale, type_named(dtype_name(dtype)),
                              {zero_point, axis, block_size});
          },
          "x"_a, "scale"_a, "dtype"_a, nb::kw_only(), "zero_point"_a = nb::none(), "axis"_a = 1,
          "block_size"_a = 0)
      .def(
          "dequantize",
          [](G& g, const V& codes, const V& scale, const G::Optional& zero_point, int axis,
             std::int64_t block_size) {
            return g.dequantize(codes, scale, {zero_point, axis, block_size});
          },
          "codes"_a, "scale"_a, nb::kw_only(), "zero_point"_a = nb::none(), "axis"_a = 1,
          "block_size"_a = 0)
      .def("plugin", &G::plugin, "op"_a, "inputs"_a,
           "attributes"_a = std::map<std::string, PluginAttribute>())
      .def("softmax", &G::softmax, "x"_a, "axis"_a = -1)
      .def("layer_norm", &G::layer_norm, "x"_a, "scale"_a, "bias"_a = nb::none(),
           "epsilon"_a = 1e-5)
      .def("rms_norm", &G::rms_norm, "x"_a, "scale"_a, "epsilon"_a = 1e-6)
      .def(
          "attention",
          [](G& g, const V& q, const V& k, const V& v, const G::Optional& mask, bool causal,
             std::optional<double> scale, const G::Optional& lengths, std::int64_t window,
             double softcap) {
            return g.attention(q, k, v, {mask, causal, scale, lengths, window, softcap});
          },
          "q"_a, "k"_a, "v"_a, nb::kw_only(), "mask"_a = nb::none(), "causal"_a = false,
          "scale"_a = nb::none(), "lengths"_a = nb::none(), "window"_a = 0, "softcap"_a = 0.0)
      .def("rotary", &G::rotary, "x"_a, "cosines"_a, "sines"_a)
      .def(
          "conv",
          [](G& g, const V& x, const V& weight, const G::Optional& bias, const List& strides,
             const List& padding, const List& dilations, std::int64_t groups) {
            return g.conv(x, weight, bias, {to_list(strides), to_list(padding), to_list(dilations)},
                          groups);
          },
          "x"_a, "weight"_a, "bias"_a = nb::none(), nb::kw_only(), "strides"_a = 1, "padding"_a = 0,
          "dilations"_a = 1, "groups"_a = 1);
  for (const auto& [name, method] :
       {std::pair("max_pool", &G::max_pool), {"average_pool", &G::average_pool}}) {
    builder.def(
        name,
        [method](G& g, const V& x, const List& kernel, const List& strides, const List& padding,
                 const List& dilations) {
          return (g.*method)(x, to_list(kernel),
                             {to_list(strides), to_list(padding), to_list(dilations)});
        },
        "x"_a, "kernel"_a, nb::kw_only(), "strides"_a = 1, "padding"_a = 0, "dilations"_a = 1);
  }
}

}  // namespace

void bind_graph(nb::module_& module) {
  bind_value(module);
  nb::class_<G> builder(module, "GraphBuilder", "Defines a model in code.");
  bind_sources(builder);
  bind_arithmetic(builder);
  bind_layers(builder);
}

}  // namespace tinforge::python
