// Stands in for a template-heavy kernel: the compiler keeps every instantiation in memory.
template <int Depth, int Path>
struct Tree {
  static constexpr int leaves =
      Tree<Depth - 1, 2 * Path>::leaves + Tree<Depth - 1, 2 * Path + 1>::leaves;
};

template <int Path>
struct Tree<0, Path> {
  static constexpr int leaves = 1;
};

int leaves() { return Tree<16, PART>::leaves; }
