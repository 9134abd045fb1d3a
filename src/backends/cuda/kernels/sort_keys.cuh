// What radix selection and radix sort order: unsigned keys as wide as the elements, with positions.

constexpr Key kLastKey = ~Key(0) >> (8 * sizeof(Key) - kKeyBits);

// Entries ascend by key, and then by index, so no two of a row are equal.
struct alignas(2 * sizeof(Key)) Entry {
  Key key;
  u32 index;
};

INLINE bool precedes(const Entry& x, const Entry& y) {
  if constexpr (sizeof(Key) == 4)
    return (u64(x.key) << 32 | x.index) < (u64(y.key) << 32 | y.index);
  else
    return x.key < y.key || (x.key == y.key && x.index < y.index);
}

// NaN is larger than any number, and the two zeros are equal.
template <class T>
INLINE Key ascending_key(T x) {
  constexpr Key kSign = kLastKey / 2 + 1;
  const Key bits = to_bits(x);
  if constexpr (is_float<T> || is_half<T>) {
    constexpr int kFraction = is_same<T, Half> ? 10 : sizeof(T) == 2 ? 7 : sizeof(T) == 4 ? 23 : 52;
    constexpr Key kInfinity = kSign - (Key(1) << kFraction);
    const Key number = bits > kSign ? bits ^ kLastKey : bits | kSign;
    return (bits & ~kSign) > kInfinity ? kLastKey : number;
  } else if constexpr (is_same<T, Boolean>) {
    return bits != 0;
  } else {
    return op::is_signed<T> ? bits ^ kSign : bits;
  }
}

template <class T>
INLINE Key descending_key(T x) {
  return ascending_key(x) ^ kLastKey;
}
