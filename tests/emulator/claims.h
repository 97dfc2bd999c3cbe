// What the claims of `kernel_module!` in src/gpu/interface.rs are written with.
#pragma once
#include "device.h"

template <class T, std::size_t LENGTH>
using Array = T[LENGTH];

// A type without any `const`, which the host does not track.
template <class T>
struct Plain {
  using Type = std::remove_const_t<T>;
};
template <class T>
struct Plain<T *> {
  using Type = typename Plain<T>::Type *;
};
template <class T, std::size_t LENGTH>
struct Plain<T[LENGTH]> {
  using Type = typename Plain<T>::Type[LENGTH];
};
template <class... Parameters>
struct Plain<void(Parameters...)> {
  using Type = void(typename Plain<Parameters>::Type...);
};

template <class Cuda, class Rust>
constexpr bool same = std::is_same_v<typename Plain<Cuda>::Type, Rust>;
