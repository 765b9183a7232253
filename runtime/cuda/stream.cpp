#include "inlay/runtime/cuda/stream.h"

#include <atomic>
#include <tuple>

#include "inlay/runtime/cuda/module.h"

namespace inlay::detail::cuda {
namespace {

thread_local int own_captures = 0;

void check_context(const Context& context, Handle stream) {
  Handle owner = nullptr;
  check(driver().get_stream_context(stream, &owner), "find a stream's context");
  if (owner == context.handle()) return;
  throw ArgumentError(
      "the stream is of another GPU or CUDA context than the device; with the stream's context "
      "current, Device::current() gives the right one");
}

class CudaStream final : public BackendStream {
 public:
  CudaStream(Context& context, Handle handle, bool is_borrowed)
      : context_(context), handle_(handle), is_borrowed_(is_borrowed) {}
  CudaStream(const CudaStream&) = delete;
  CudaStream& operator=(const CudaStream&) = delete;
  ~CudaStream() override {
    if (!is_borrowed_) context_.retire_stream(handle_);
  }

  void launch(const BackendModule& module, const Launch& launch) override {
    if (launch.blocks == 0) return;
    const ContextScope scope(context_);
    static_cast<const Module&>(module).launch(handle_, launch);
  }

  void copy(DeviceAddress to, DeviceAddress from, size_t bytes) override {
    const ContextScope scope(context_);
    check(driver().copy_async(to, from, bytes, handle_), "enqueue a copy");
  }

  void zero(DeviceAddress to, size_t bytes) override {
    const ContextScope scope(context_);
    check(driver().fill_async(to, 0, bytes, handle_), "enqueue a fill");
  }

  void wait_for(BackendStream& other) override {
    const auto event = static_cast<CudaStream&>(other).mark();
    const ContextScope scope(context_);
    check(driver().wait_for_event(handle_, event.get(), 0), "wait for another stream");
  }

  void wait_until(DeviceAddress counter, int64_t value) override {
    const ContextScope scope(context_);
    check(driver().wait_for_value(handle_, counter, value, wait_for_at_least),
          "wait for a launch on another stream");
  }

  void synchronize() override {
    const ContextScope scope(context_);
    check(driver().synchronize_stream(handle_), "wait for a stream");
    context_.release_if_idle();
  }

  void* native_handle() const override { return handle_; }
  bool is_borrowed() const override { return is_borrowed_; }

  StreamStatus status() const override {
    const ContextScope scope(context_);
    CaptureStatus capture = CaptureStatus::none;
    check(api_.get_capture_status(handle_, &capture), "ask whether a stream is capturing");
    // Asking for its id would ruin a capture.
    if (capture != CaptureStatus::none)
      return {true, is_borrowed_ || own_captures == 0, generation_};
    if (is_borrowed_) identify();
    return {false, is_borrowed_, generation_};
  }

  void keep_with_graph(const std::shared_ptr<const void>& object) override {
    using Held = std::shared_ptr<const void>;
    const ContextScope scope(context_);
    CaptureStatus capture = CaptureStatus::none;
    Handle graph = nullptr;
    check(api_.get_capture(handle_, &capture, nullptr, &graph, nullptr, nullptr), "find a capture");
    auto held = std::make_unique<Held>(object);
    Handle user_object = nullptr;
    // The driver's thread may not call the driver, and no destructor of the runtime does.
    const auto drop = [](void* data) { delete static_cast<Held*>(data); };
    check(api_.create_user_object(&user_object, held.get(), drop, 1, user_object_no_sync),
          "tie an instance to a graph");
    std::ignore = held.release();
    const Result result = api_.retain_user_object(graph, user_object, 1, user_object_move);
    if (result != Result::success) api_.release_user_object(user_object, 1);
    check(result, "tie an instance to a graph");
  }

 private:
  // The driver reuses a destroyed stream's handle, but not its id.
  void identify() const {
    unsigned long long id = 0;
    check(api_.get_stream_id(handle_, &id), "identify a stream");
    if (id == id_.load(std::memory_order_relaxed)) return;
    check_context(context_, handle_);
    const unsigned long long earlier = id_.exchange(id);
    if (earlier != unknown_id && earlier != id) ++generation_;
  }

  OwnedHandle mark() const {
    const ContextScope scope(context_);
    return record_event(handle_, event_without_timing);
  }

  static constexpr unsigned long long unknown_id = -1;

  const Driver& api_ = driver();
  Context& context_;
  Handle handle_;
  bool is_borrowed_;
  mutable std::atomic<unsigned long long> id_ = unknown_id;
  mutable std::atomic<uint64_t> generation_ = 0;
};

}  // namespace

OwnCapture::OwnCapture() { ++own_captures; }

OwnCapture::~OwnCapture() { --own_captures; }

std::unique_ptr<BackendStream> create_stream(Context& context) {
  return std::make_unique<CudaStream>(context, context.create_stream(), /*is_borrowed=*/false);
}

std::unique_ptr<BackendStream> borrow_stream(Context& context, Handle stream) {
  const ContextScope scope(context);
  check_context(context, stream);
  context.share_with_host();
  return std::make_unique<CudaStream>(context, stream, /*is_borrowed=*/true);
}

}  // namespace inlay::detail::cuda
