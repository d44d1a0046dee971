// The parts of a Schedule (model.hpp) that the hot loops read. All ranges are half-open.
#pragma once

namespace cusvm {

template <class T>
struct alignas(2 * sizeof(T)) Term {
  int vector_index;  // relative to Chunk::first_vector
  T coef;
};

// The terms that one chunk adds to one output.
struct TermRange {
  int output;
  int first_term, end_term;
};

// Support vectors whose kernel values are computed together, as one tile.
struct Chunk {
  int first_vector, vector_count;
  int first_range, end_range;
};

}  // namespace cusvm
