// Streams, which run their work at once unless they are being captured, and the rules of capture.
#pragma once

#include <optional>
#include <string_view>
#include <thread>

#include "driver/graphs.h"

namespace fusile::sim {

// The driver's values.
enum class CaptureMode : int { kGlobal, kThreadLocal, kRelaxed };
enum class CaptureStatus : int { kNone, kActive, kInvalidated };

// A call that breaks a rule of capture fails, and invalidates the captures that it conflicts with.
class Streams {
 public:
  static constexpr Handle kLegacy = 1;  // CU_STREAM_LEGACY

  explicit Streams(Graphs& graphs) : graphs_(graphs) {}

  // A blocking stream is one that the legacy stream waits for.
  Handle create(bool is_blocking);
  void destroy(Handle stream);

  // Runs the work, or adds it to the stream's capture.
  void submit(Handle stream, Work work);

  void begin_capture(Handle stream, CaptureMode mode);
  Handle end_capture(Handle stream);
  CaptureStatus status(Handle stream);
  // Null unless the stream is being captured.
  Graph* captured_graph(Handle stream);

  // These are for calls that cannot be captured, which `what` names.
  void require_uncaptured(Handle stream, std::string_view what);
  void require_all_uncaptured(std::string_view what);
  // Checks a call that the driver classes as potentially unsafe, made by a thread in this mode.
  void require_safe(CaptureMode thread_mode, std::string_view what);

 private:
  struct Capture {
    CaptureMode mode;
    std::thread::id thread;
    Handle graph;
    std::vector<Handle> last{};  // The node that the next one depends on, if any.
    bool is_valid = true;
  };
  struct Stream {
    bool is_blocking = false;
    std::optional<Capture> capture{};
  };

  Stream& stream_at(Handle stream);
  // As `stream_at`, for a call that puts work on it or waits for it.
  Stream& use(Handle stream);
  // Invalidates the matching captures, and returns whether there were any.
  bool invalidate_captures(const std::function<bool(const Stream&)>& is_offended);

  Graphs& graphs_;
  Handle latest_ = 0x100;  // Above the driver's special handles.
  std::map<Handle, Stream> streams_{{kLegacy, {}}};
};

}  // namespace fusile::sim
