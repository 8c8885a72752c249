// Lets Python apply elementwise functions of the prelude to arrays, at each lane count.
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "../../src/cpu/prelude/math.h"
#include "driver.h"

namespace fs {

template <class T>
struct Array {
  explicit Array(long size) : data((T*)calloc(size, sizeof(T))) {}
  Array(const Array&) = delete;
  ~Array() { free(data); }
  T* data;
};

template <class T>
struct Input : Array<T> {
  explicit Input(long size) : Array<T>(size) {
    if (long(fread(this->data, sizeof(T), size, stdin)) != size) abort();
  }
};

// Reads each operand from the standard input. Writes how many lane counts there are, and then a
// row of results for each. kInner is the size of the widest element that f uses inside.
template <int kInner, class Out, class... In>
struct Application {
  template <class F>
  Application(F f, long size, const Input<In>&... in) {
    constexpr int kWidest = 1 << (31 - __builtin_clz((sizeof(Out) | ... | sizeof(In)) | kInner));
    constexpr int kMostRows = 7;
    Array<Out> out(kMostRows * size);
    int rows = 0;
    for_each_count<kWidest>([&](auto count) {
      constexpr int N = count;
      Out* row = out.data + size * rows++;
      for (long i = 0; i < size; i += N) store<N>(row + i, f(load<N>(in.data + i)...));
    });
    putchar(rows);
    fwrite(out.data, sizeof(Out), rows * size, stdout);
  }
};

// Braces read the operands in order, which the arguments of a call would not.
template <int kInner, class Out, class... In, class F>
__attribute__((noinline)) void apply(F f, long size) {
  Application<kInner, Out, In...>{f, size, Input<In>(size)...};
}

// Python writes this. In the namespace, the prelude's names hide those of the C library.
void apply_all();

}  // namespace fs

int main() { fs::apply_all(); }
