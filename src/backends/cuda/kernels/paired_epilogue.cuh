// An epilogue that reads columns in pairs, as a gate or a rotary embedding does. The kernel
// computes its columns in an order that gives each thread some neighbours and then their partners.

constexpr int kMemberWidth = kEpilogueWidth / 2;

// As paired_column.
INLINE i64 member_column(u32 place, int member) {
  return (place / 2 / kPairDistance * 2 + member) * kPairDistance + place / 2 % kPairDistance;
}

struct Fetched {
  member::Fetched of[kStoredMembers];
};
struct Columns {
  member::Columns of[kStoredMembers];
};

INLINE Fetched fetch(const Args& a, i64 row, i64 place) {
  Fetched loaded;
  EACH(m, kStoredMembers) loaded.of[m] = member::fetch(a, row, member_column(place, m));
  return loaded;
}

INLINE Columns fetch_columns(const Args& a, i64 row, i64 place) {
  Columns loaded;
  EACH(m, kStoredMembers) loaded.of[m] = member::fetch_columns(a, row, member_column(place, m));
  return loaded;
}

INLINE void finish(const Args& a, i64 row, i64 place, const Sum (&anchor)[kEpilogueWidth],
                   const Fetched& fetched, const Columns& columns) {
  Sum sums[2][kMemberWidth];
  EACH(i, kEpilogueWidth) sums[i / kMemberWidth][i % kMemberWidth] = anchor[i];
  EACH(m, kStoredMembers)
    member::finish(a, row, member_column(place, m), sums[m], sums[1 - m], fetched.of[m],
                   columns.of[m]);
}
