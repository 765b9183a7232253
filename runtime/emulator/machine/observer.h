// What the machine tells whoever observes it, such as the checker. Asynchronous work is reported
// when it is issued, so what is observed does not depend on when the emulator performs it.
#pragma once

#include <span>

#include "inlay/runtime/device/device_info.h"
#include "inlay/runtime/emulator/ptx/origin.h"

namespace inlay::emulator {

struct Grid;
struct Location;

using StreamFilter = std::function<bool(uint32_t stream, int device)>;

/// Why a kernel stopped.
enum class Failure : uint8_t {
  deadlock,
  not_resident,
  barrier_misuse,
  early_exit,
  out_of_bounds,
  misaligned,
  other,
};

/// The compiler's notes on shared memory, which note_ops.cpp describes.
enum class Note : uint8_t { discard, carry, carried };
/// Those on a buffer that has moved into registers.
enum class RegisterNote : uint8_t { unset, set, get };

/// Of one warp. Each call is about its current instruction.
class WarpObserver {
 public:
  /// Offsets into shared memory of a wgmma operand's units of 16 bytes.
  using Units = std::span<const uint32_t>;

  virtual ~WarpObserver() = default;

  virtual void access(AccessKind kind, const Location& location, size_t bytes) = 0;
  virtual void fence() = 0;
  virtual void fence_at_launch() = 0;
  /// For `Space::generic`, of both global and shared memory.
  virtual void fence_proxy(Space space) = 0;
  virtual void enter_body() = 0;
  virtual void note(Note kind, uint64_t at, uint64_t bytes) = 0;  ///< `at` is an offset.
  virtual void note(RegisterNote kind, int64_t buffer) = 0;

  // A named barrier, and the cluster's. A warp passes the phase that it last arrived in.
  virtual void arrive(size_t id, bool opens_phase) = 0;
  virtual void pass() = 0;
  virtual void arrive_at_cluster() = 0;
  virtual void pass_cluster() = 0;

  // TMA. A copy's start is followed by its reads and writes, at global addresses or shared offsets.
  virtual void start_load(const Location& mbarrier, int64_t bytes) = 0;
  virtual void start_store(int lane, AccessKind write) = 0;
  virtual void copy_from(uint64_t address, size_t bytes) = 0;
  virtual void copy_to(uint64_t address, size_t bytes) = 0;
  virtual void commit_stores(int lane) = 0;
  virtual void wait_for_stores(int lane, int64_t newest, bool reads_only) = 0;

  // `cp.async`, by the numbers of AsyncCopies. The start is of the latest, and is followed as
  // above.
  virtual void start_async_copy(int lane) = 0;
  virtual void wait_for_async_copies(LaneMask lanes, uint64_t last) = 0;
  /// An arrival that `counts` is one of those that the barrier was set up for: it has `.noinc`.
  virtual void arrive_after_async_copies(const Location& mbarrier, LaneMask lanes, bool counts) = 0;

  /// `issuers` warps have issued it before. Only the first gives the operands.
  virtual void issue_wgmma(int issuers, Units a, Units b) = 0;
  virtual void fence_wgmma() = 0;
  virtual void wait_for_wgmmas(uint64_t count) = 0;
  virtual void touch_wgmma_registers() = 0;
};

class MbarrierObserver {
 public:
  virtual ~MbarrierObserver() = default;

  virtual void init() = 0;
  /// A use that `delivers` bytes is part of a copy.
  virtual void use(const Origin& thread, AccessKind kind, bool delivers) = 0;
  /// An arrival, or bytes that a thread expects or delivers.
  virtual void contribute(const Origin& thread) = 0;
  virtual void land(int64_t bytes) = 0;
  virtual void land_arrival() = 0;  ///< One that waited for a thread's `cp.async` copies.
  virtual void end_phase() = 0;
  virtual void pass(const Origin& thread) = 0;
};

class Observer {
 public:
  virtual ~Observer() = default;

  // What the host does. The first two may refuse, by throwing.
  virtual void allocate(size_t bytes) = 0;
  virtual void enqueue(const Grid& grid, uint32_t stream) = 0;
  virtual void write(DeviceAddress address, size_t bytes) = 0;
  virtual void wait_for(const StreamFilter& is_awaited) = 0;

  // What the scheduler does.
  virtual void start(const Grid& grid) = 0;
  /// Has to give each of its warps an observer.
  virtual void start(Cta& cta) = 0;
  virtual void end_turn(int count) = 0;  ///< Of a warp, which ran `count` instructions.
  virtual void finish(const Cta& cta) = 0;
  virtual void finish(const Grid& grid) = 0;
  virtual void fail(Failure failure, const Error& error, const std::vector<SourceLine>& lines) = 0;
  virtual void drop_work() = 0;

  virtual MbarrierObserver& mbarrier_at(const Location& location) = 0;
};

}  // namespace inlay::emulator
