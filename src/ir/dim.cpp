#include "ir/dim.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

#include "base/error.hpp"
#include "base/hash.hpp"
#include "ir/broadcast_size.hpp"
#include "ir/dim_terms.hpp"

namespace tinforge {
namespace {

constexpr std::int64_t kLowest = std::numeric_limits<std::int64_t>::min();
constexpr std::int64_t kHighest = std::numeric_limits<std::int64_t>::max();
// No real size comes near this; exporters use such numbers for "to the end".
constexpr std::int64_t kBeyondAnySize = std::int64_t{1} << 60;
// Bounds the cost of evaluating and printing one size.
constexpr std::int64_t kMaxWeight = 20000;

struct Range {
  std::int64_t low;
  std::int64_t high;
};

enum class AtomKind : std::uint8_t { symbol, floor_div, min, max, broadcast };

struct Atom {
  AtomKind kind;
  std::string name;
  Dim left;
  Dim right;
  Range range;
  std::uint64_t hash;
  std::int64_t weight;
};

struct Term {
  std::int64_t coefficient;
  std::vector<std::shared_ptr<const Atom>> atoms;  // Sorted by hash.
};

using Terms = std::vector<Term>;

}  // namespace

struct Dim::Polynomial {
  Terms terms;  // Highest degree first.
  Range range;
  std::uint64_t hash;
  std::int64_t weight;
};

namespace {

std::int64_t checked_add(std::int64_t a, std::int64_t b) {
  if (__builtin_add_overflow(a, b, &a)) fail<ModelError>("a size overflows 64 bits");
  return a;
}

std::int64_t checked_mul(std::int64_t a, std::int64_t b) {
  if (__builtin_mul_overflow(a, b, &a)) fail<ModelError>("a size overflows 64 bits");
  return a;
}

std::int64_t floor_quotient(std::int64_t a, std::int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return checked_mul(a, -1);
  return a / b - static_cast<std::int64_t>(a % b != 0 && (a < 0) != (b < 0));
}

std::int64_t saturated(__int128_t value) {
  return static_cast<std::int64_t>(std::clamp<__int128_t>(value, kLowest, kHighest));
}

Range operator+(Range a, Range b) {
  return {
      a.low == kLowest || b.low == kLowest ? kLowest : saturated(__int128_t{a.low} + b.low),
      a.high == kHighest || b.high == kHighest ? kHighest : saturated(__int128_t{a.high} + b.high)};
}

Range operator*(Range a, Range b) {
  const auto times = [](std::int64_t x, std::int64_t y) {
    const bool is_unbounded = x == kLowest || x == kHighest || y == kLowest || y == kHighest;
    if (!is_unbounded || x == 0 || y == 0) return saturated(__int128_t{x} * y);
    return (x < 0) == (y < 0) ? kHighest : kLowest;
  };
  const auto [low, high] = std::minmax(
      {times(a.low, b.low), times(a.low, b.high), times(a.high, b.low), times(a.high, b.high)});
  return {low, high};
}

Range range_of(const Dim& dim) { return {dim.lower_bound(), dim.upper_bound()}; }

std::int64_t weight_of(const Dim& dim) { return dim.is_constant() ? 1 : dim.polynomial()->weight; }

constexpr auto kAtomHash = [](const std::shared_ptr<const Atom>& atom) { return atom->hash; };

// A graded order, which long division needs.
bool precedes(const Term& a, const Term& b) {
  if (a.atoms.size() != b.atoms.size()) return a.atoms.size() > b.atoms.size();
  return std::ranges::lexicographical_compare(a.atoms, b.atoms, {}, kAtomHash, kAtomHash);
}

Terms terms_of(const Dim& dim) {
  if (!dim.is_constant()) return dim.polynomial()->terms;
  return dim == 0 ? Terms{} : Terms{{dim.value(), {}}};
}

Dim from_terms(Terms terms);

// d * div(x,d) is x less a remainder in [0, d). Where x then cancels, as in a size's padding to a
// multiple, that bounds a sum whose terms have no bounds.
Range range_by_remainder(const Terms& terms) {
  constexpr std::int64_t kLargestCoefficient = 1 << 24;
  const auto is_moderate = [](const Term& term) {
    return term.coefficient > -kLargestCoefficient && term.coefficient < kLargestCoefficient;
  };
  const auto quotient = std::ranges::find_if(terms, [](const Term& term) {
    return term.atoms.size() == 1 && term.atoms[0]->kind == AtomKind::floor_div &&
           term.atoms[0]->right.upper_bound() < kLargestCoefficient &&
           term.atoms[0]->right.is_constant();
  });
  if (quotient == terms.end()) return {kLowest, kHighest};
  Terms scaled = terms_of(quotient->atoms[0]->left);
  if (!std::ranges::all_of(scaled, is_moderate) || !std::ranges::all_of(terms, is_moderate))
    return {kLowest, kHighest};
  const std::int64_t divisor = quotient->atoms[0]->right.value();
  const std::int64_t scale = divisor / std::gcd(divisor, quotient->coefficient);
  const std::int64_t factor = quotient->coefficient * scale / divisor;
  for (Term& term : scaled) term.coefficient *= factor;
  for (const Term& term : terms) {
    if (&term != &*quotient) scaled.push_back({term.coefficient * scale, term.atoms});
  }
  const auto [low, high] =
      range_of(from_terms(std::move(scaled))) + Range{-factor, -factor} * Range{0, divisor - 1};
  return {low == kLowest ? low : -floor_quotient(-low, scale),
          high == kHighest ? high : floor_quotient(high, scale)};
}

Dim from_terms(Terms terms) {
  std::ranges::sort(terms, precedes);
  Dim::Polynomial sum{{}, {0, 0}, 0, 0};
  for (Term& term : terms) {
    if (!sum.terms.empty() && !precedes(sum.terms.back(), term)) {
      sum.terms.back().coefficient = checked_add(sum.terms.back().coefficient, term.coefficient);
    } else {
      sum.terms.push_back(std::move(term));
    }
  }
  std::erase_if(sum.terms, [](const Term& term) { return term.coefficient == 0; });
  if (sum.terms.empty()) return 0;
  if (sum.terms.front().atoms.empty()) return sum.terms.front().coefficient;
  for (const Term& term : sum.terms) {
    Range range{term.coefficient, term.coefficient};
    sum.hash = hash_combine(sum.hash, term.coefficient);
    for (const auto& atom : term.atoms) {
      range = range * atom->range;
      sum.hash = hash_combine(sum.hash, atom->hash);
      sum.weight += atom->weight;
    }
    sum.range = sum.range + range;
  }
  if (sum.weight > kMaxWeight) {
    fail<UnsupportedError>("a size depends on the inputs through more than {} operations",
                           kMaxWeight);
  }
  if (sum.range.low == kLowest && sum.range.high == kHighest)
    sum.range = range_by_remainder(sum.terms);
  return Dim(std::make_shared<const Dim::Polynomial>(std::move(sum)));
}

Dim from_atom(Atom atom) { return from_terms({{1, {std::make_shared<Atom>(std::move(atom))}}}); }

Dim make_symbol(std::string name, std::int64_t low) {
  const std::uint64_t hash = hash64(name);
  return from_atom({AtomKind::symbol, std::move(name), 0, 0, {low, kHighest}, hash, 1});
}

Dim make_atom(AtomKind kind, Dim left, Dim right, Range range) {
  if (range.low == range.high) return range.low;
  if (kind != AtomKind::floor_div && left.hash() > right.hash()) std::swap(left, right);
  const std::uint64_t hash =
      hash_combine(hash_combine(static_cast<std::uint64_t>(kind), left.hash()), right.hash());
  return from_atom({kind, {}, left, right, range, hash, weight_of(left) + weight_of(right) + 1});
}

const Atom* lone_atom(const Term& term) {
  return term.coefficient == 1 && term.atoms.size() == 1 ? term.atoms[0].get() : nullptr;
}

const Atom* lone_atom(const Dim& dim) {
  if (dim.is_constant() || dim.polynomial()->terms.size() != 1) return nullptr;
  return lone_atom(dim.polynomial()->terms[0]);
}

std::int64_t evaluate_atom(const Atom& atom, const Sizes& sizes) {
  if (atom.kind == AtomKind::symbol) {
    const auto found = sizes.find(atom.name);
    if (found == sizes.end()) fail<UnsupportedError>("size '{}' is not known here", atom.name);
    return found->second;
  }
  const std::int64_t left = atom.left.evaluate(sizes);
  const std::int64_t right = atom.right.evaluate(sizes);
  if (atom.kind == AtomKind::floor_div) return floor_quotient(left, right);
  if (atom.kind == AtomKind::broadcast) return left == 1 ? right : left;
  return atom.kind == AtomKind::min ? std::min(left, right) : std::max(left, right);
}

std::string atom_text(const Atom& atom) {
  if (atom.kind == AtomKind::symbol) return atom.name;
  constexpr std::array kNames{"", "div", "min", "max", "broadcast"};
  return fmt::format("{}({},{})", kNames.at(static_cast<std::size_t>(atom.kind)), atom.left,
                     atom.right);
}

Dim floor_div_by_constant(const Dim& a, std::int64_t divisor) {
  Terms whole;
  Terms rest;
  std::int64_t common = divisor;
  for (Term& term : terms_of(a)) {
    if (!term.atoms.empty() && term.coefficient % divisor == 0) {
      whole.push_back({term.coefficient / divisor, term.atoms});
      continue;
    }
    if (!term.atoms.empty()) common = std::gcd(common, term.coefficient % divisor);
    rest.push_back(std::move(term));
  }
  for (Term& term : rest) term.coefficient = floor_quotient(term.coefficient, common);
  divisor /= common;
  // Only the constant's remainder stays inside, so that equal quotients get one form.
  if (!rest.empty() && rest.back().atoms.empty()) {
    const std::int64_t carried = floor_quotient(rest.back().coefficient, divisor);
    whole.push_back({carried, {}});
    rest.back().coefficient -= carried * divisor;
  }
  const Dim numerator = from_terms(rest);
  if (numerator.is_constant()) return from_terms(whole);
  // div(div(x,m) + c, n) is div(x + c*m, m*n), which keeps a chain of strided layers small.
  const Atom* inner = lone_atom(rest[0]);
  if (inner != nullptr && inner->kind == AtomKind::floor_div && inner->right.is_constant()) {
    const Dim addend = numerator - from_terms({rest[0]});
    if (addend.is_constant() && inner->right.value() < kBeyondAnySize / divisor) {
      return from_terms(whole) +
             floor_div(inner->left + addend * inner->right, inner->right * divisor);
    }
  }
  const auto [low, high] = range_of(numerator);
  return from_terms(whole) + make_atom(AtomKind::floor_div, numerator, divisor,
                                       {low == kLowest ? low : floor_quotient(low, divisor),
                                        high == kHighest ? high : floor_quotient(high, divisor)});
}

// Proves `dim` >= 0 by replacing a minimum or maximum with one of its sides.
bool provably_non_negative(const Dim& dim, int depth) {
  if (dim.lower_bound() >= 0) return true;
  if (dim.is_constant() || depth == 0) return false;
  for (const Term& term : dim.polynomial()->terms) {
    if (term.atoms.size() != 1) continue;
    const Atom& atom = *term.atoms[0];
    if (atom.kind != AtomKind::min && atom.kind != AtomKind::max) continue;
    const Dim others = dim - from_terms({term});
    const bool left = provably_non_negative(others + atom.left * term.coefficient, depth - 1);
    const bool either_suffices = (atom.kind == AtomKind::max) == (term.coefficient > 0);
    if (left == either_suffices) return left;
    return provably_non_negative(others + atom.right * term.coefficient, depth - 1);
  }
  return false;
}

void collect_broadcast_sizes(const Dim& dim, std::map<std::uint64_t, Dim>& by_hash) {
  const Atom* atom = lone_atom(dim);
  if (atom == nullptr || atom->kind != AtomKind::broadcast) {
    by_hash.emplace(dim.hash(), dim);
    return;
  }
  collect_broadcast_sizes(atom->left, by_hash);
  collect_broadcast_sizes(atom->right, by_hash);
}

}  // namespace

Dim Dim::symbol(std::string name) { return make_symbol(std::move(name), 0); }

Dim Dim::signed_symbol(std::string name) { return make_symbol(std::move(name), kLowest); }

std::int64_t Dim::value() const {
  if (polynomial_) fail<UnsupportedError>("size {} must be fixed when compiling", *this);
  return constant_;
}

std::optional<std::string> Dim::as_symbol() const {
  const Atom* atom = lone_atom(*this);
  if (atom == nullptr || atom->kind != AtomKind::symbol) return std::nullopt;
  return atom->name;
}

std::int64_t Dim::evaluate(const Sizes& sizes) const {
  if (!polynomial_) return constant_;
  std::int64_t sum = 0;
  for (const Term& term : polynomial_->terms) {
    std::int64_t value = term.coefficient;
    for (const auto& atom : term.atoms) value = checked_mul(value, evaluate_atom(*atom, sizes));
    sum = checked_add(sum, value);
  }
  return sum;
}

void Dim::collect_symbols(SymbolSet& symbols) const {
  if (!polynomial_) return;
  for (const Term& term : polynomial_->terms) {
    for (const auto& atom : term.atoms) {
      if (atom->kind == AtomKind::symbol) symbols.insert(atom->name);
      atom->left.collect_symbols(symbols);
      atom->right.collect_symbols(symbols);
    }
  }
}

std::int64_t Dim::lower_bound() const { return polynomial_ ? polynomial_->range.low : constant_; }

std::int64_t Dim::upper_bound() const { return polynomial_ ? polynomial_->range.high : constant_; }

bool Dim::is_multiple_of(std::int64_t factor) const { return exact_div(*this, factor).has_value(); }

std::uint64_t Dim::hash() const {
  return polynomial_ ? polynomial_->hash : hash_combine(0, constant_);
}

bool Dim::operator==(const Dim& other) const {
  if (is_constant() != other.is_constant()) return false;
  return is_constant() ? constant_ == other.constant_ : hash() == other.hash();
}

Dim operator+(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_add(a.value(), b.value());
  if (a == 0 || b == 0) return a == 0 ? b : a;
  Terms terms = terms_of(a);
  std::ranges::move(terms_of(b), std::back_inserter(terms));
  return from_terms(std::move(terms));
}

Dim operator-(const Dim& a, const Dim& b) { return a + -b; }

Dim operator*(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return checked_mul(a.value(), b.value());
  if (a == 1 || b == 1) return a == 1 ? b : a;
  Terms terms;
  const Terms right_terms = terms_of(b);
  for (const Term& left : terms_of(a)) {
    for (const Term& right : right_terms) {
      Term& term = terms.emplace_back(checked_mul(left.coefficient, right.coefficient));
      std::ranges::merge(left.atoms, right.atoms, std::back_inserter(term.atoms), {}, kAtomHash,
                         kAtomHash);
    }
    if (std::ssize(terms) > kMaxWeight) fail<UnsupportedError>("a size has too many terms");
  }
  return from_terms(std::move(terms));
}

std::optional<Dim> exact_div(const Dim& a, const Dim& b) {
  if (b == 0) return std::nullopt;
  if (b == 1 || b == -1) return a * b;
  const Term divisor = terms_of(b).front();
  Dim quotient;
  for (Dim rest = a; rest != 0;) {
    const Term lead = terms_of(rest).front();
    Term part{floor_quotient(lead.coefficient, divisor.coefficient), {}};
    if (checked_mul(part.coefficient, divisor.coefficient) != lead.coefficient ||
        !std::ranges::includes(lead.atoms, divisor.atoms, {}, kAtomHash, kAtomHash)) {
      return std::nullopt;
    }
    std::ranges::set_difference(lead.atoms, divisor.atoms, std::back_inserter(part.atoms), {},
                                kAtomHash, kAtomHash);
    const Dim step = from_terms({part});
    quotient = quotient + step;
    rest = rest - step * b;
  }
  return quotient;
}

Dim floor_div(const Dim& a, const Dim& b) {
  if (b == 0) return 0;
  if (a.is_constant() && b.is_constant()) return floor_quotient(a.value(), b.value());
  if (const auto quotient = exact_div(a, b)) return *quotient;
  if (b.is_constant()) {
    return b.value() < 0 ? floor_div(-a, -b) : floor_div_by_constant(a, b.value());
  }
  const bool is_non_negative = a.lower_bound() >= 0 && b.lower_bound() >= 0;
  return make_atom(AtomKind::floor_div, a, b,
                   is_non_negative ? Range{0, a.upper_bound()} : Range{kLowest, kHighest});
}

bool provably_at_most(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return a.value() <= b.value();
  if (b.lower_bound() >= kBeyondAnySize || a.upper_bound() <= -kBeyondAnySize) return true;
  if (a.lower_bound() >= kBeyondAnySize || b.upper_bound() <= -kBeyondAnySize) return false;
  return provably_non_negative(b - a, 4);
}

Dim min(const Dim& a, const Dim& b) {
  if (provably_at_most(a, b)) return a;
  if (provably_at_most(b, a)) return b;
  return make_atom(
      AtomKind::min, a, b,
      {std::min(a.lower_bound(), b.lower_bound()), std::min(a.upper_bound(), b.upper_bound())});
}

Dim max(const Dim& a, const Dim& b) {
  if (provably_at_most(a, b)) return b;
  if (provably_at_most(b, a)) return a;
  return make_atom(
      AtomKind::max, a, b,
      {std::max(a.lower_bound(), b.lower_bound()), std::max(a.upper_bound(), b.upper_bound())});
}

Dim broadcast_size(const Dim& a, const Dim& b) {
  // Each distinct size appears once, so a long chain of layers does not grow the expression.
  std::map<std::uint64_t, Dim> parts;
  collect_broadcast_sizes(a, parts);
  collect_broadcast_sizes(b, parts);
  Dim result = 1;
  for (const auto& [hash, part] : parts) {
    const Range range{std::min(result.lower_bound(), part.lower_bound()),
                      std::max(result.upper_bound(), part.upper_bound())};
    result = result == 1 ? part : make_atom(AtomKind::broadcast, result, part, range);
  }
  return result;
}

Dim is_less(const Dim& a, const Dim& b) {
  if (provably_at_most(b, a)) return 0;
  if (provably_at_most(a + 1, b)) return 1;
  return min(max(b - a, 0), 1);
}

Dim is_equal(const Dim& a, const Dim& b) { return Dim(1) - is_less(a, b) - is_less(b, a); }

Dim choose(const Dim& condition, const Dim& if_true, const Dim& if_false) {
  if (condition.is_constant()) return condition == 0 ? if_false : if_true;
  return if_false + condition * (if_true - if_false);
}

std::string to_string(const Dim& dim) {
  if (dim.is_constant()) return std::to_string(dim.value());
  std::string text;
  for (const Term& term : dim.polynomial()->terms) {
    std::vector<std::string> factors;
    for (const auto& atom : term.atoms) factors.push_back(atom_text(*atom));
    std::ranges::sort(factors);
    if (term.coefficient != 1 || factors.empty()) {
      factors.insert(factors.begin(), std::to_string(term.coefficient));
    }
    text += fmt::format("{}{}", text.empty() || term.coefficient < 0 ? "" : "+",
                        fmt::join(factors, "*"));
  }
  return text;
}

Dim product(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), Dim(1), std::multiplies<>());
}

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis-- > 1;)
    strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

bool is_static(const Shape& shape) { return std::ranges::all_of(shape, &Dim::is_constant); }

Ints evaluate(const Shape& shape, const Sizes& sizes) {
  Ints values;
  values.reserve(shape.size());
  for (const Dim& dim : shape) values.push_back(dim.evaluate(sizes));
  return values;
}

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ",")); }

std::vector<DimTerm> take_apart(const Dim& dim) {
  std::vector<DimTerm> terms;
  for (const Term& term : terms_of(dim)) {
    DimTerm& own = terms.emplace_back(term.coefficient);
    for (const auto& atom : term.atoms) {
      own.factors.push_back({static_cast<std::uint8_t>(atom->kind), atom->name, atom->left,
                             atom->right, atom->range.low, atom->range.high});
    }
  }
  return terms;
}

Dim put_together(const std::vector<DimTerm>& terms) {
  Terms sum;
  for (const DimTerm& term : terms) {
    Dim product = term.coefficient;
    for (const auto& [number, name, left, right, low, high] : term.factors) {
      const auto kind = static_cast<AtomKind>(number);
      product = product * (kind == AtomKind::symbol ? make_symbol(name, low)
                                                    : make_atom(kind, left, right, {low, high}));
    }
    std::ranges::move(terms_of(product), std::back_inserter(sum));
  }
  return from_terms(std::move(sum));
}

}  // namespace tinforge
