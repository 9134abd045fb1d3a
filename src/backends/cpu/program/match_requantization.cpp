// Recognises requantisation in a chain: scale and bias the accumulators, add a residual, apply ReLU
// and quantise. That has a kernel of its own, in simd/requantize.hpp.

#include "backends/cpu/program/match_requantization.hpp"

#include <cmath>
#include <limits>
#include <utility>

namespace tinforge::cpu {
namespace {

constexpr float kZero = 0;
constexpr float kOne = 1;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

Tile everywhere(const float& value) {
  return {reinterpret_cast<std::byte*>(const_cast<float*>(&value)), 0, true};
}

// Each `take` moves past the next link only if that is as asked.
class Reader {
 public:
  explicit Reader(std::span<const Link> links) : links_(links) {}

  bool take_plain(Link::Kind kind) { return take(kind, false) != nullptr; }

  Tile take_operand(Link::Kind kind, const Tile& otherwise) {
    const Link* link = take(kind, true);
    return link != nullptr ? link->operand : otherwise;
  }

  /// NaN if the bound differs by column.
  float take_bound(Link::Kind kind, float otherwise) {
    const Tile bound = take_operand(kind, everywhere(otherwise));
    return bound.is_splat ? *bound.row<float>(0) : std::numeric_limits<float>::quiet_NaN();
  }

  bool take_term(Requantization::Term& term) {
    for (const Link::Kind kind :
         {Link::Kind::load_words, Link::Kind::load_signed_bytes, Link::Kind::load_unsigned_bytes}) {
      const Link* load = take(kind, true);
      if (load == nullptr) continue;
      if (load->operand.is_splat || !take_plain(Link::Kind::to_float)) return false;
      term.load = *load;
      term.scale = take_operand(Link::Kind::mul, everywhere(kOne));
      term.bias = take_operand(Link::Kind::add, everywhere(kZero));
      return true;
    }
    return false;
  }

 private:
  const Link* take(Link::Kind kind, bool has_operand) {
    if (next_ == links_.size() || links_[next_].kind != kind ||
        (links_[next_].operand.data != nullptr) != has_operand) {
      return nullptr;
    }
    return &links_[next_++];
  }

  std::span<const Link> links_;
  std::size_t next_ = 0;
};

}  // namespace

std::optional<Requantization> match_requantization(std::span<const Link> links) {
  Reader reader(links);
  Requantization job{.residual = {.scale = everywhere(kOne), .bias = everywhere(kZero)}};
  if (!reader.take_term(job.accumulators)) return std::nullopt;
  if (reader.take_plain(Link::Kind::save)) {
    if (!reader.take_term(job.residual) || !reader.take_plain(Link::Kind::add)) return std::nullopt;
    if (job.accumulators.load.kind != Link::Kind::load_words)
      std::swap(job.accumulators, job.residual);
  }
  job.floor = reader.take_bound(Link::Kind::max, -kInfinity);
  job.gain = reader.take_operand(Link::Kind::mul, everywhere(kOne));
  job.low = reader.take_bound(Link::Kind::max, -kInfinity);
  job.high = reader.take_bound(Link::Kind::min, kInfinity);
  const bool gives_bytes =
      reader.take_plain(Link::Kind::round) && (reader.take_plain(Link::Kind::to_signed_byte) ||
                                               reader.take_plain(Link::Kind::to_unsigned_byte));
  job.output = reader.take_operand(Link::Kind::store_bytes, {});
  const bool suits = gives_bytes && job.output.data != nullptr &&
                     job.accumulators.load.kind == Link::Kind::load_words &&
                     !std::isnan(job.floor) && !std::isnan(job.low) && job.high < 0x1p31F;
  return suits ? std::optional(job) : std::nullopt;
}

}  // namespace tinforge::cpu
