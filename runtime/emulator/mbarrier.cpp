#include "inlay/runtime/emulator/mbarrier.h"

#include <cstring>

#include "inlay/runtime/emulator/access.h"
#include "inlay/runtime/emulator/decoder.h"
#include "inlay/runtime/emulator/report.h"

namespace inlay::emulator {
namespace {

constexpr int64_t max_count = (1 << 20) - 1;
constexpr size_t barrier_bytes = 8;

struct State {
  static constexpr uint64_t valid_tag = 1;  ///< Neither zeros nor poison have it.

  uint64_t parity = 0;  ///< Of the phase in progress.
  int64_t expected = 0;
  int64_t pending = 0;
  int64_t bytes = 0;  ///< Expected and not yet delivered; negative if they came first.
  uint64_t tag = valid_tag;

  static State load(const void* data) {
    uint64_t bits = 0;
    std::memcpy(&bits, data, barrier_bytes);
    const auto field = [&](int start, int width) {
      return static_cast<int64_t>(bits >> start & low_bits(width));
    };
    return {bits & 1, field(1, 20), field(21, 20), field(41, 21) - max_count, bits >> 62};
  }

  void store(void* data) const {
    const uint64_t bits =
        parity | expected << 1 | pending << 21 | (bytes + max_count) << 41 | tag << 62;
    std::memcpy(data, &bits, barrier_bytes);
  }
};

/// An initialised barrier, as one thread or TMA operation uses it.
class Barrier {
 public:
  Barrier(const Origin& origin, AccessKind kind, Space space, uint64_t address)
      : origin_(origin),
        address_(address & low_bits(32)),
        data_(access(origin, kind, {space, address, barrier_bytes})),
        state_(State::load(data_)) {
    if (state_.tag != State::valid_tag) reject("is not initialised");
  }

  uint64_t parity() const { return state_.parity; }
  Poll poll() const { return {Poll::Kind::mbarrier, origin_, address_, data_, barrier_bytes, 1}; }

  void expect(int64_t bytes) {
    state_.bytes += bytes;
    if (std::abs(state_.bytes) > max_count) {
      reject(text("would count {} bytes, and its limit is {}", state_.bytes, max_count));
    }
    settle();
  }

  void arrive(int64_t count) {
    if (count < 1 || count > state_.pending) {
      reject(text("gets {} arrivals while its phase lacks {}", count, state_.pending));
    }
    state_.pending -= count;
    settle();
  }

  void invalidate() { State{.tag = 0}.store(data_); }

 private:
  void settle() {
    if (state_.pending == 0 && state_.bytes == 0) {
      state_.parity ^= 1;
      state_.pending = state_.expected;
    }
    state_.store(data_);
  }

  [[noreturn]] void reject(const std::string& problem) const {
    fault(origin_,
          text("the mbarrier at {} {}", describe_shared(*origin_.block, address_), problem));
  }

  Origin origin_;
  uint64_t address_;
  std::byte* data_;
  State state_;
};

/// Changes each active lane's barrier by `change(barrier, operand)`. The result is the parity of
/// the phase that it was in, which serves as the opaque state that an arrival returns.
Action update(Space space, Operand result, const Address& address, Operand amount,
              void (*change)(Barrier&, int64_t)) {
  return [=](Warp& warp) {
    const Values addresses = warp.read(address);
    const Values amounts = warp.read(amount);
    Values parities{};
    for_each_lane(warp.active(), [&](int lane) {
      Barrier barrier(warp.origin(lane), AccessKind::update, space, addresses[lane]);
      parities[lane] = barrier.parity();
      change(barrier, static_cast<int64_t>(amounts[lane]));
    });
    warp.write(result, parities);
    warp.note_effect();
  };
}

Action decode_init(Decoder& d, Space space) {
  const Address address = d.address();
  return [=, count = d.source(word_type)](Warp& warp) {
    const Values addresses = warp.read(address);
    const Values counts = warp.read(count);
    for_each_lane(warp.active(), [&](int lane) {
      const Origin origin = warp.origin(lane);
      const auto arrivals = static_cast<int64_t>(counts[lane]);
      if (arrivals < 1 || arrivals > max_count) {
        fault(origin, text("an mbarrier counts 1 to {} arrivals, not {}", max_count, arrivals));
      }
      State{.expected = arrivals, .pending = arrivals}.store(
          access(origin, AccessKind::write, {space, addresses[lane], barrier_bytes}));
    });
    warp.note_effect();
  };
}

Action decode_arrive(Decoder& d, Space space) {
  d.ordering(Order::release, Scope::cta);
  const Operand state = d.destination(long_type);
  if (space == Space::shared_cluster && state.kind != Operand::Kind::sink) {
    d.refuse("a remote arrival returns nothing, so its result has to be `_`");
  }
  const Address address = d.address();
  if (d.accept("expect_tx")) {
    return update(space, state, address, d.source(word_type), [](Barrier& barrier, int64_t bytes) {
      barrier.expect(bytes);
      barrier.arrive(1);
    });
  }
  const Operand count =
      d.has_operand() ? d.source(word_type) : Operand{.kind = Operand::Kind::immediate, .value = 1};
  return update(space, state, address, count,
                [](Barrier& barrier, int64_t n) { barrier.arrive(n); });
}

Action decode_wait(Decoder& d, Space space) {
  if (space == Space::shared_cluster) d.refuse("only a block's own mbarriers can be waited for");
  d.ordering(Order::acquire, Scope::cta);
  const Operand result = d.destination(predicate_type);
  const Address address = d.address();
  const Operand phase = d.source(d.accept("parity") ? word_type : long_type);
  if (d.has_operand()) d.source(word_type);  // How long it may suspend.
  return [=](Warp& warp) {
    const Values addresses = warp.read(address);
    const Values parities = warp.read(phase);
    Values ended{};
    for_each_lane(warp.active(), [&](int lane) {
      const Barrier barrier(warp.origin(lane), AccessKind::read, space, addresses[lane]);
      ended[lane] = barrier.parity() ^ (parities[lane] & 1);
      warp.note_poll(barrier.poll());
    });
    warp.write(result, ended);
  };
}

}  // namespace

void check_signals_own_block(const Origin& origin, uint64_t destination, uint64_t barrier) {
  if (destination >> cluster_rank_shift == barrier >> cluster_rank_shift) return;
  fault(origin, "the destination and the mbarrier have to be in the same block");
}

void complete_transaction(const Origin& origin, uint64_t address, int64_t bytes) {
  Barrier(origin, AccessKind::update, Space::shared_cluster, address).expect(-bytes);
}

std::string describe_mbarrier_wait(const Poll& poll) {
  const State state = State::load(poll.data);
  return text("the mbarrier at {}, whose phase of parity {} lacks {} of {} arrivals and {} bytes",
              describe_shared(*poll.origin.block, poll.address), state.parity, state.pending,
              state.expected, state.bytes);
}

Action decode_mbarrier_op(Decoder& d) {
  if (d.opcode() != "mbarrier") return {};
  d.require("b64");
  const Space space = d.space();
  if (d.accept("init")) return decode_init(d, space);
  if (d.accept("arrive")) return decode_arrive(d, space);
  if (d.accept_one_of({"try_wait", "test_wait"})) return decode_wait(d, space);
  if (d.accept("inval")) {
    return update(space, {}, d.address(), {},
                  [](Barrier& barrier, int64_t) { barrier.invalidate(); });
  }
  const bool completes = d.accept("complete_tx");
  if (!completes && !d.accept("expect_tx")) d.refuse_form();
  d.ordering(Order::relaxed, Scope::cta);
  const Address address = d.address();
  const auto complete = [](Barrier& barrier, int64_t bytes) { barrier.expect(-bytes); };
  const auto expect = [](Barrier& barrier, int64_t bytes) { barrier.expect(bytes); };
  return update(space, {}, address, d.source(word_type), completes ? +complete : +expect);
}

}  // namespace inlay::emulator
