// The ranks that run a collective kernel together.
#pragma once

#include <span>
#include <vector>

#include "inlay/runtime/device.h"

namespace inlay {

/// A list of ranks, each with a device and a stream of its own. A device may appear several
/// times; its ranks then share its SMs.
class Mesh {
 public:
  /// Rank r runs on `devices[r]`. Enables peer access between all of them or throws DeviceError.
  explicit Mesh(std::vector<Device> devices);
  /// `ranks` equal shares of one device's SMs.
  static Mesh split(const Device& device, int ranks);
  /// `ranks` devices of one new emulated machine.
  static Mesh emulated(int ranks, const EmulatorOptions& options = {});

  int size() const { return static_cast<int>(devices_.size()); }
  const Device& device(int rank) const;
  const Stream& stream(int rank) const;
  std::span<const Stream> streams() const { return streams_; }
  /// The SMs that each rank uses: the smallest share, so that all ranks launch the same grid.
  int sm_count() const { return sm_count_; }

  /// Waits for every rank, then throws the first fault; a deadlock only if there is no other.
  void synchronize() const;
  /// Waits for every rank and forgets the faults. The instances that were launched on the mesh
  /// then start afresh, as if they had just been prepared.
  void reset() const;

 private:
  std::vector<Device> devices_;
  std::vector<Stream> streams_;
  int sm_count_ = 0;
};

}  // namespace inlay
