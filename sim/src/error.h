// How the simulator fails: an exception that the entry points turn into a CUresult.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

namespace fusile::sim {

// The driver's values.
enum class Status : int {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kNotInitialized = 3,
  kInvalidDevice = 101,
  kInvalidImage = 200,
  kInvalidContext = 201,
  kInvalidPtx = 218,
  kInvalidHandle = 400,
  kIllegalState = 401,
  kNotFound = 500,
  kIllegalAddress = 700,
  kLaunchTimeout = 702,
  kIllegalInstruction = 715,
  kMisalignedAddress = 716,
  kLaunchFailed = 719,
  kNotSupported = 801,
  kCaptureUnsupported = 900,
  kCaptureInvalidated = 901,
  kCaptureImplicit = 906,
  kCaptureWrongThread = 908,
};

struct Hex {
  uint64_t value;
};

inline void append(std::string& out, std::string_view part) { out += part; }

template <class T>
requires std::is_integral_v<T>
void append(std::string& out, T number) { out += std::to_string(number); }

inline void append(std::string& out, Hex number) {
  std::string digits;
  do {
    digits.insert(digits.begin(), "0123456789abcdef"[number.value % 16]);
    number.value /= 16;
  } while (number.value != 0);
  out += "0x" + digits;
}

template <class... Parts>
std::string text(const Parts&... parts) {
  std::string out;
  (append(out, parts), ...);
  return out;
}

struct Error : std::runtime_error {
  Error(Status code, const std::string& message, int culprit = -1)
      : std::runtime_error(message), status(code), thread(culprit) {}

  Status status;
  int thread;  // The thread to blame, or -1 for the first one executing the instruction.
};

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Status status, const Parts&... parts) {
  throw Error(status, text(parts...));
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail_in(int thread, Status status,
                                                    const Parts&... parts) {
  throw Error(status, text(parts...), thread);
}

}  // namespace fusile::sim
