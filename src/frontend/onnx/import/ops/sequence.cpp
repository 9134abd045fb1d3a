#include "frontend/formulas.hpp"
#include "frontend/onnx/import/operators.hpp"

namespace tinforge::importer {
namespace {

Items list_of(Exprs elements) { return {Item(Sequence{std::move(elements)})}; }

Items stack_of(Expr stacked) { return {Item(Sequence{.stacked = stacked})}; }

// A position in a list, where `limit` itself is the first that is out of range.
std::int64_t place_in(const Exprs& list, Expr position, std::int64_t limit) {
  const std::int64_t given = fixed_integer(position, "the position");
  if (given < -std::ssize(list) || given >= limit) {
    fail<ModelError>("position {} is out of range for a sequence of {}", given, list.size());
  }
  return given < 0 ? given + std::ssize(list) : given;
}

Items empty(Call& /*n*/) { return list_of({}); }

Items construct(Call& n) { return list_of(n.tensors()); }

Items sequence_length(Call& n) { return {n.region().size(n.sequence(0).length())}; }

Items element_at(Call& n) {
  const Sequence& sequence = n.sequence(0);
  const bool is_fixed = n[1].value().node().is_foldable;
  if (const Expr all = is_fixed ? sequence.stacked : sequence.uniform()) {
    return {all.take(0, n[1].scalar().checked(all.dim(0)))};
  }
  const Exprs& list = sequence.elements;
  return {list[place_in(list, n[1], std::ssize(list))]};
}

Items insert(Call& n) {
  const Expr all = n.sequence(0).stacked;
  if (all && Shape(all.shape().begin() + 1, all.shape().end()) == n[1].shape()) {
    Dim place = n.has(2) ? read_size(n[2]) : all.dim(0);
    place = place + is_less(place, 0) * all.dim(0);
    return stack_of(concat(
        {all.slice(0, 0, place), n[1].unsqueeze(0), all.slice(0, place, all.dim(0) - place)}, 0));
  }
  Exprs list = n.sequence(0).listed();
  if (std::ssize(list) >= kLongestList)
    fail<UnsupportedError>("the limit is {} tensors", kLongestList);
  list.insert(n.has(2) ? list.begin() + place_in(list, n[2], std::ssize(list) + 1) : list.end(),
              n[1]);
  return list_of(list);
}

Items erase(Call& n) {
  const Expr position = n.has(1) ? n[1] : n.region().size(-1);
  if (const Expr all = n.sequence(0).stacked) {
    Dim place = read_size(position);
    place = place + is_less(place, 0) * all.dim(0);
    return stack_of(
        concat({all.slice(0, 0, place), all.slice(0, place + 1, all.dim(0) - place - 1)}, 0));
  }
  Exprs list = n.sequence(0).elements;
  list.erase(list.begin() + place_in(list, position, std::ssize(list)));
  return list_of(list);
}

Items split_to_sequence(Call& n) {
  const Expr x = n[0];
  const int axis = n.axis(0, x.rank());
  const Dim& extent = x.dim(axis);
  if (!n.has(1))
    return stack_of((n.flag("keepdims", true) ? x.unsqueeze(axis + 1) : x).move_axis(axis, 0));
  Shape sizes = read_sizes(n[1]);
  if (n[1].rank() == 0) {
    n.region().require(1, Relation::at_most, sizes[0], "the parts cannot be empty");
    if (const auto count = exact_div(extent, sizes[0])) {
      return stack_of(x.split_axis(axis, {*count, sizes[0]}).move_axis(axis, 0));
    }
    const std::int64_t count =
        fixed_size(n.region(), ceil_div(extent, sizes[0]), "the number of parts");
    if (count > kLongestList) fail<UnsupportedError>("the limit is {} tensors", kLongestList);
    const Dim each = sizes[0];
    sizes.assign(count, each);
    if (count > 0) sizes.back() = extent - each * (count - 1);
  }
  return list_of(split_by(x, axis, sizes));
}

Items concat_from_sequence(Call& n) {
  const Sequence& sequence = n.sequence(0);
  const bool adds_axis = n.flag("new_axis");
  if (!sequence.stacked && sequence.elements.empty()) fail<ModelError>("the sequence is empty");
  const int rank = sequence.stacked ? sequence.stacked.rank() - 1 : sequence.elements[0].rank();
  const int axis = n.axis(0, rank + (adds_axis ? 1 : 0));
  if (!sequence.stacked) {
    return {adds_axis ? stack(sequence.elements, axis) : concat(sequence.elements, axis)};
  }
  const Expr moved = sequence.stacked.move_axis(0, axis);
  return {adds_axis ? moved : moved.merge_axes(axis, 2)};
}

Items sequence_map(Call& n) {
  std::vector<Exprs> lists(n.input_count());
  const std::size_t count = n.sequence(0).listed().size();
  for (int input = 0; input < n.input_count(); ++input) {
    lists[input] = n.items()[input].sequence ? n.sequence(input).listed() : Exprs(count, n[input]);
    if (lists[input].size() != count) fail<ModelError>("the sequences differ in length");
  }
  std::vector<Sequence> mapped(n.output_count());
  for (std::size_t i = 0; i < count; ++i) {
    Items inputs;
    for (const Exprs& list : lists) inputs.emplace_back(list[i]);
    const Expr trip = n.region().size(static_cast<std::int64_t>(i));
    const Exprs outputs = tensors_of(n.run("body", n.region(), inputs, {trip}), mapped.size());
    for (std::size_t j = 0; j < mapped.size(); ++j) mapped[j].elements.push_back(outputs[j]);
  }
  return Items(mapped.begin(), mapped.end());
}

Items make_optional(Call& n) { return {n.has(0) ? n.items()[0] : Item()}; }

Items has_element(Call& n) { return {n.region().number(DataType::boolean, n.has(0) ? 1 : 0)}; }

Items get_element(Call& n) {
  if (!n.has(0)) fail<ModelError>("the optional value is empty");
  return {n.items()[0]};
}

}  // namespace

Operators sequence_operators() {
  return {
      {"ConcatFromSequence", 1, concat_from_sequence, "axis new_axis"},
      {"Optional", 1, make_optional, "type"},
      {"OptionalGetElement", 1, get_element},
      {"OptionalHasElement", 1, has_element},
      {"SequenceAt", 2, element_at, "", "Specialises on `position` if the shapes differ."},
      {"SequenceConstruct", kVariadic, construct},
      {"SequenceEmpty", 0, empty, "dtype"},
      {"SequenceErase", 2, erase, "", "May specialise on `position`."},
      {"SequenceInsert", 3, insert, "", "May specialise on `position`."},
      {"SequenceLength", 1, sequence_length},
      {"SequenceMap", kVariadic, sequence_map, "body", "Specialises on the length."},
      {"SplitToSequence", 2, split_to_sequence, "axis keepdims",
       "Specialises on the number of parts if they may be unequal."},
  };
}

}  // namespace tinforge::importer
