#include "inlay/runtime/mesh/nccl/communicator.h"

#include <atomic>
#include <condition_variable>
#include <fmt/format.h>
#include <functional>
#include <map>
#include <thread>

#include "inlay/runtime/cuda/backend.h"
#include "inlay/runtime/cuda/context.h"
#include "inlay/runtime/mesh/nccl/gates.h"
#include "inlay/runtime/mesh/nccl/library.h"
#include "inlay/runtime/mesh/nccl/stopwatches.h"
#include "inlay/runtime/mesh/processes/lifelines.h"

namespace inlay::detail::nccl {
namespace {

using Clock = std::chrono::steady_clock;
using Kind = Collective::Kind;

constexpr std::chrono::milliseconds watch_interval{10};
constexpr std::chrono::milliseconds patience_with_a_call{200};
// Only a peer that is stopped or cut off takes so long to hear of a failure.
constexpr std::chrono::seconds longest_answer{5};
constexpr std::chrono::seconds longest_close{5};

Type type_of(DType dtype) {
  if (is_float(dtype)) return dtype == f32 ? Type::f32 : dtype == f16 ? Type::f16 : Type::bf16;
  const bool is_signed = is_signed_integer(dtype);
  if (bit_width(dtype) == 8) return is_signed ? Type::i8 : Type::u8;
  if (bit_width(dtype) == 32) return is_signed ? Type::i32 : Type::u32;
  return is_signed ? Type::i64 : Type::u64;
}

Operator operator_of(Reduction reduction) {
  if (reduction == Reduction::sum) return Operator::sum;
  return reduction == Reduction::min ? Operator::min : Operator::max;
}

/// Runs `launch` with a handle of the stream that means the same in NCCL's threads, which make the
/// launch. Those of the default streams do not: they depend on the thread or on its context.
void with_portable_handle(const StreamState& stream, const std::function<void(Handle)>& launch) {
  BackendStream& queue = stream.queue();
  if (reinterpret_cast<uintptr_t>(queue.native_handle()) > cuda::per_thread_stream) {
    return launch(queue.native_handle());
  }
  // Each thread has its own, since it joins that thread's captures.
  thread_local std::map<const Backend*, std::unique_ptr<BackendStream>> proxies;
  std::unique_ptr<BackendStream>& proxy = proxies[stream.backend().get()];
  if (!proxy) proxy = stream.backend()->create_stream();
  proxy->wait_for(queue);
  launch(proxy->native_handle());
  queue.wait_for(*proxy);
}

}  // namespace

/// Shared with the thread, which outlives the communicator if NCCL does not return.
class Communicator::Keeper {
 public:
  Keeper(const Membership& self, const Device& device)
      : self(self),
        device(device),
        stopwatches_(*backend_of(device)),
        gates_(*backend_of(device)) {}

  void keep(const UniqueId& id) {
    std::optional<cuda::ContextScope> scope;
    guarded([&] {
      scope.emplace(context());
      Config config;
      settle(library().init(&handle_, self.size, id, self.rank, &config), "join");
    });
    enter(Stage::open);
    guarded([&] {
      watch();
      close();
    });
    if (handle_ != nullptr) abort();
    enter(Stage::closed);
  }

  void await_open() {
    if (!reaches(Stage::open, self.deadline))
      alarm_->raise(std::make_exception_ptr(overdue("join")));
    alarm_->check();
  }

  /// Collectives that take longer than this waits go on without it, and so do graphs.
  void await_close() {
    const bool has_opened = reaches(Stage::open, {});
    enter(Stage::closing);
    reaches(Stage::closed, has_opened ? 2 * longest_close : patience_with_a_call);
  }

  void enqueue(const Collective& collective, const Endpoint& local) {
    local.stream->watch(alarm_);
    const cuda::ContextScope scope(context());
    const std::scoped_lock lock(calls_);
    if (!alarm_->is_raised()) guarded([&] { enqueue_steps(collective, local); });
    alarm_->report();
  }

  const Membership self;
  const Device device;
  Lifelines lifelines;

 private:
  enum class Stage : uint8_t { opening, open, closing, closed };

  cuda::Context& context() const { return cuda::context_of(*backend_of(device)); }

  void enter(Stage stage) {
    const std::scoped_lock lock(mutex_);
    stage_ = std::max(stage_, stage);
    changed_.notify_all();
  }

  bool reaches(Stage stage, Clock::duration patience) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, patience, [&] { return stage_ >= stage; });
  }

  void guarded(const std::function<void()>& call) const {
    try {
      call();
    } catch (...) {
      alarm_->raise(std::current_exception());
    }
  }

  PeerError overdue(std::string_view verb) const {
    return PeerError(fmt::format("not all {} ranks came to {} within {:g} s", self.size, verb,
                                 std::chrono::duration<double>(self.deadline).count()));
  }

  /// Waits for a call, which may have returned before it was done, even with success.
  void settle(Result result, const char* verb) const {
    if (result != Result::in_progress) check(result, verb);
    for (const auto end = Clock::now() + self.deadline;; std::this_thread::yield()) {
      // Once it is raised, the communicator may be gone.
      alarm_->check();
      check(library().get_state(handle_, &result), verb);
      if (result != Result::in_progress) return check(result, verb);
      if (Clock::now() >= end) throw overdue(verb);
    }
  }

  void enqueue_steps(const Collective& collective, const Endpoint& local) {
    const auto launch = [&](const std::function<Result(Handle)>& call) {
      with_portable_handle(*local.stream, [&](Handle stream) {
        // This thread may have been stuck in the driver while the communicator was aborted.
        alarm_->check();
        settle(call(stream), "take part in a collective");
      });
    };
    const auto move_data = [&] {
      if (collective.part_bytes == 0) return;
      launch([&](Handle stream) { return call(collective, local, stream); });
    };
    if (self.size == 1) return move_data();

    lifelines.check();
    const StreamStatus status = local.stream->status();
    if (status.is_capturing) is_in_graphs_ = true;
    stopwatches_.enqueue_start(*local.stream);
    Gates::Ballot* const ballot = gates_.ballot_for(collective.claim);
    // The vote is all that a barrier needs.
    const bool is_barrier = collective.kind == Kind::barrier;
    if (!collective.claim.empty() &&
        (!collective.is_compared || status.is_capturing || is_barrier)) {
      launch([&](Handle stream) {
        return library().all_reduce(ballot, ballot, 2, Type::u64, Operator::max, handle_, stream);
      });
    }
    if (!collective.claim.empty())
      gates_.enqueue(ballot, local.stream->queue(), status.is_capturing);
    move_data();
    if (local.stream->traps(status)) {
      gates_.enqueue_trap_if_failed(local.stream->queue());
    } else if (!collective.is_bare) {
      gates_.enqueue_count_if_failed(local.stream->queue());
    }
    stopwatches_.enqueue_stop(*local.stream);
  }

  Result call(const Collective& collective, const Endpoint& local, Handle stream) const {
    const Library& api = library();
    const auto* source = reinterpret_cast<const void*>(local.source);
    auto* target = reinterpret_cast<void*>(local.target);
    const size_t bytes = collective.part_bytes;
    if (collective.reduces()) {
      const auto reduce = collective.kind == Kind::all_reduce ? api.all_reduce : api.reduce_scatter;
      return reduce(source, target, bytes * 8 / bit_width(collective.dtype),
                    type_of(collective.dtype), operator_of(collective.reduction), handle_, stream);
    }
    if (collective.kind == Kind::all_gather) {
      return api.all_gather(source, target, bytes, Type::u8, handle_, stream);
    }
    // A call that fails within a group fails its end too.
    api.start_group();
    api.send(source, bytes, Type::u8, (self.rank + collective.distance) % self.size, handle_,
             stream);
    api.receive(target, bytes, Type::u8, (self.rank + self.size - collective.distance) % self.size,
                handle_, stream);
    return api.end_group();
  }

  /// Throws if the collectives cannot go on. It calls neither NCCL nor the driver.
  void inspect() {
    alarm_->check();
    // What a peer tells comes first, since a vote that it has cut short looks like a split one.
    lifelines.check();
    gates_.check(self.rank);
    if (stopwatches_.longest_running() > self.deadline) throw overdue("take part in a collective");
  }

  // A caller can be stuck in the driver, behind the very collective that has to be aborted. So
  // neither this nor the abort waits for it.
  void watch() {
    for (inspect(); !reaches(Stage::closing, {}) || stopwatches_.has_pending(); inspect()) {
      if (const std::unique_lock lock(calls_, std::try_to_lock); lock) {
        Result state = Result::success;
        check(library().get_state(handle_, &state), "report its state");
        if (state != Result::in_progress) check(state, "finish a collective");
      }
      std::this_thread::sleep_for(watch_interval);
    }
  }

  // Finalizing sends what has not left yet, and waits until no graph holds a collective. Their
  // replays go on meanwhile, so they are still watched.
  void close() {
    const auto end = is_in_graphs_ ? Clock::time_point::max() : Clock::now() + longest_close;
    Result state = library().finalize(handle_);
    if (state == Result::success) state = Result::in_progress;
    while (state == Result::in_progress && Clock::now() < end) {
      std::this_thread::sleep_for(watch_interval);
      inspect();
      if (library().get_state(handle_, &state) != Result::success) break;
    }
    if (is_in_graphs_ && state != Result::success) check(state, "finish a collective");
    // No collective is left for an abort to cut short.
    (state == Result::success ? library().destroy : library().abort)(std::exchange(handle_, {}));
  }

  /// The alarm is raised. Each peer raises its own before any rank aborts.
  void abort() {
    gates_.fail();
    if (is_in_graphs_ || stopwatches_.may_have_pending()) alarm_->post();
    try {
      alarm_->check();
    } catch (const std::exception& error) {
      const bool is_split = dynamic_cast<const SplitVote*>(&error) != nullptr;
      lifelines.tell(fmt::format("rank {} failed: {}", self.rank, error.what()), is_split,
                     std::min<Clock::duration>(self.deadline, longest_answer));
      gates_.open(is_split);
    }
    const std::unique_lock lock(calls_, patience_with_a_call);
    library().abort(handle_);
  }

  Handle handle_ = nullptr;
  Stopwatches stopwatches_;
  Gates gates_;
  std::atomic<bool> is_in_graphs_ = false;
  std::shared_ptr<DeviceAlarm> alarm_ = std::make_shared<DeviceAlarm>(backend_of(device));
  std::timed_mutex calls_;  // Held while NCCL is called.
  std::mutex mutex_;
  std::condition_variable changed_;
  Stage stage_ = Stage::opening;
};

Communicator::Communicator(const UniqueId& id, const Membership& self, const Device& device)
    : keeper_(std::make_shared<Keeper>(self, device)) {
  library();
  std::thread([keeper = keeper_, id] { keeper->keep(id); }).detach();
  try {
    keeper_->await_open();
  } catch (const Error&) {
    keeper_->await_close();
    throw;
  }
}

Communicator::~Communicator() { keeper_->await_close(); }

void Communicator::connect_lifelines(Sockets peers) {
  keeper_->lifelines.connect(std::move(peers));
}

void Communicator::enqueue(const Collective& collective, std::span<const Endpoint> local_ranks) {
  keeper_->enqueue(collective, local_ranks.front());
}

}  // namespace inlay::detail::nccl
