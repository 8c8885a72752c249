#include "driver/streams.h"

#include <algorithm>

#include "error.h"

namespace fusile::sim {
namespace {

[[noreturn]] void refuse_legacy_stream() {
  fail(Status::kCaptureImplicit,
       "the legacy stream cannot be used while a blocking stream is being captured");
}

[[noreturn]] void refuse_invalid_capture() {
  fail(Status::kCaptureInvalidated, "an earlier error has invalidated the capture");
}

}  // namespace

Handle Streams::create(bool is_blocking) {
  streams_[++latest_] = {is_blocking};
  return latest_;
}

void Streams::destroy(Handle stream) {
  if (stream == kLegacy) fail(Status::kInvalidHandle, "the legacy stream cannot be destroyed");
  if (const auto& capture = stream_at(stream).capture) graphs_.destroy(capture->graph);
  streams_.erase(stream);
}

Streams::Stream& Streams::stream_at(Handle stream) {
  const auto found = streams_.find(stream);
  if (found == streams_.end()) fail(Status::kInvalidHandle, "the stream does not exist");
  return found->second;
}

Streams::Stream& Streams::use(Handle stream) {
  const auto is_blocking = [](const Stream& other) { return other.is_blocking; };
  if (stream == kLegacy && invalidate_captures(is_blocking)) refuse_legacy_stream();
  return stream_at(stream);
}

bool Streams::invalidate_captures(const std::function<bool(const Stream&)>& is_offended) {
  bool found = false;
  for (auto& [_, stream] : streams_) {
    if (!stream.capture || !is_offended(stream)) continue;
    stream.capture->is_valid = false;
    found = true;
  }
  return found;
}

void Streams::submit(Handle stream, Work work) {
  std::optional<Capture>& capture = use(stream).capture;
  if (!capture) return work();
  if (!capture->is_valid) refuse_invalid_capture();
  capture->last = {graphs_.add_node(capture->graph, capture->last, std::move(work))};
}

void Streams::begin_capture(Handle stream, CaptureMode mode) {
  if (stream == kLegacy) fail(Status::kCaptureUnsupported, "the legacy stream cannot be captured");
  std::optional<Capture>& capture = stream_at(stream).capture;
  if (capture) fail(Status::kIllegalState, "the stream is being captured already");
  capture = Capture{mode, std::this_thread::get_id(), graphs_.create()};
}

Handle Streams::end_capture(Handle stream) {
  std::optional<Capture>& capture = stream_at(stream).capture;
  if (!capture) fail(Status::kIllegalState, "the stream is not being captured");
  if (capture->mode != CaptureMode::kRelaxed && capture->thread != std::this_thread::get_id()) {
    fail(Status::kCaptureWrongThread, "only a relaxed capture can be ended by another thread");
  }
  const Handle graph = capture->graph;
  const bool is_valid = capture->is_valid;
  capture.reset();
  if (is_valid) return graph;
  graphs_.destroy(graph);
  refuse_invalid_capture();
}

CaptureStatus Streams::status(Handle stream) {
  const auto blocks = [](const auto& other) {
    return other.second.is_blocking && other.second.capture.has_value();
  };
  // A query does not invalidate a capture.
  if (stream == kLegacy && std::ranges::any_of(streams_, blocks)) refuse_legacy_stream();
  const std::optional<Capture>& capture = stream_at(stream).capture;
  if (!capture) return CaptureStatus::kNone;
  return capture->is_valid ? CaptureStatus::kActive : CaptureStatus::kInvalidated;
}

Graph* Streams::captured_graph(Handle stream) {
  const std::optional<Capture>& capture = stream_at(stream).capture;
  return capture ? &graphs_.graph_at(capture->graph) : nullptr;
}

void Streams::require_uncaptured(Handle stream, std::string_view what) {
  std::optional<Capture>& capture = use(stream).capture;
  if (!capture) return;
  capture->is_valid = false;
  fail(Status::kCaptureUnsupported, what, " is not permitted on a stream that is being captured");
}

void Streams::require_all_uncaptured(std::string_view what) {
  if (!invalidate_captures([](const Stream&) { return true; })) return;
  fail(Status::kCaptureUnsupported, what, " is not permitted while any stream is being captured");
}

void Streams::require_safe(CaptureMode thread_mode, std::string_view what) {
  using enum CaptureMode;
  const auto forbids = [&](const Stream& stream) {
    const Capture& capture = *stream.capture;
    return capture.thread == std::this_thread::get_id()
               ? capture.mode != kRelaxed
               : capture.mode == kGlobal && thread_mode == kGlobal;
  };
  if (thread_mode == kRelaxed || !invalidate_captures(forbids)) return;
  fail(Status::kCaptureUnsupported, what, " is unsafe while a stream is being captured");
}

}  // namespace fusile::sim
