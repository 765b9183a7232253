// An event stands for the last turn. A graph waits for it before its first turn and records it
// after its last, which a replay does in the order of the host's launches. Within a graph, edges
// order the turns, and those of one stream need none.
#include "inlay/runtime/cuda/turn.h"

#include <algorithm>
#include <deque>

namespace inlay::detail::cuda {
namespace {

// Nothing tells when a capture has ended, so the oldest are forgotten.
constexpr size_t most_captures = 256;
constexpr unsigned add_dependencies = 0;
constexpr unsigned set_dependencies = 1;

struct CapturePoint {
  explicit CapturePoint(Handle stream) {
    CaptureStatus status = CaptureStatus::none;
    const Handle* first = nullptr;
    size_t count = 0;
    check(driver().get_capture(stream, &status, &id, &graph, &first, &count), "find a capture");
    leaves.assign(first, first + count);
  }

  uint64_t id = 0;
  Handle graph = nullptr;
  std::vector<Handle> leaves;  ///< What the stream's next node would follow.
};

class CudaTurn final : public Turn {
 public:
  explicit CudaTurn(Context& context) : context_(context) {
    const ContextScope scope(context_);
    check(driver().create_event(&event_, event_without_timing), "create an event");
  }
  CudaTurn(const CudaTurn&) = delete;
  CudaTurn& operator=(const CudaTurn&) = delete;
  ~CudaTurn() override {
    context_.retire([event = event_] { driver().destroy_event(event); });
  }

  void take(BackendStream& stream, bool is_capturing) override {
    const ContextScope scope(context_);
    const Handle handle = stream.native_handle();
    if (!is_capturing) return check(driver().wait_for_event(handle, event_, 0), "take a turn");
    const CapturePoint capture(handle);
    if (InGraph* known = find(capture)) {
      if (known->stream != handle) follow(handle, known->last, capture, add_dependencies);
      return;
    }
    Handle wait = nullptr;
    check(driver().add_wait_node(&wait, capture.graph, capture.leaves.data(), capture.leaves.size(),
                                 event_),
          "take a turn in a graph");
    follow(handle, {wait}, capture, set_dependencies);
    if (graphs_.size() == most_captures) graphs_.pop_front();
    graphs_.push_back({capture.id, handle, {wait}});
  }

  void pass(BackendStream& stream, bool is_capturing) override {
    const ContextScope scope(context_);
    const Handle handle = stream.native_handle();
    if (!is_capturing) return check(driver().record_event(event_, handle), "pass a turn");
    const CapturePoint capture(handle);
    InGraph* known = find(capture);
    if (known == nullptr) return;
    const char* action = "pass a turn in a graph";
    if (known->record == nullptr) {
      check(driver().add_record_node(&known->record, capture.graph, capture.leaves.data(),
                                     capture.leaves.size(), event_),
            action);
    } else {
      for (Handle& node : known->last)
        check(driver().remove_edges(capture.graph, &node, &known->record, 1), action);
      for (const Handle& node : capture.leaves)
        check(driver().add_edges(capture.graph, &node, &known->record, 1), action);
    }
    known->stream = handle;
    known->last = capture.leaves;
  }

  std::optional<uint64_t> holder(BackendStream& stream) override {
    const ContextScope scope(context_);
    const InGraph* known = find(CapturePoint(stream.native_handle()));
    return known != nullptr ? std::optional(known->capture) : std::nullopt;
  }

 private:
  struct InGraph {
    uint64_t capture;
    Handle stream;             // Of the last turn.
    std::vector<Handle> last;  // Its nodes.
    Handle record = nullptr;
  };

  InGraph* find(const CapturePoint& capture) {
    const auto found = std::ranges::find(graphs_, capture.id, &InGraph::capture);
    return found == graphs_.end() ? nullptr : &*found;
  }

  static void follow(Handle stream, std::vector<Handle> nodes, const CapturePoint& capture,
                     unsigned how) {
    std::erase_if(nodes, [&](Handle node) { return std::ranges::count(capture.leaves, node) > 0; });
    if (nodes.empty()) return;
    check(driver().update_capture(stream, nodes.data(), nodes.size(), how),
          "take a turn in a graph");
  }

  Context& context_;
  Handle event_ = nullptr;
  std::deque<InGraph> graphs_;
};

}  // namespace

std::unique_ptr<Turn> create_turn(Context& context) { return std::make_unique<CudaTurn>(context); }

}  // namespace inlay::detail::cuda
