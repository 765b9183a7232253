// A device that passes everything on to another, but can lose launches and pose as a host's.
#pragma once

#include <optional>

#include "inlay/runtime/device/backend.h"
#include "inlay/runtime/device/device.h"

namespace inlay::test {

class Meddler final : public detail::Backend {
 public:
  explicit Meddler(const Device& device) : real_(detail::backend_of(device)) {}

  const DeviceInfo& info() const override { return real_->info(); }
  DeviceAddress allocate(size_t bytes) override { return real_->allocate(bytes); }
  void free(DeviceAddress address) noexcept override { real_->free(address); }
  detail::MappedMemory allocate_mapped(size_t bytes) override {
    return real_->allocate_mapped(bytes);
  }
  void keep_until_idle(std::shared_ptr<const void> object) noexcept override {
    real_->keep_until_idle(std::move(object));
  }
  uint64_t reachable_bytes(DeviceAddress address, uint64_t wanted) const override {
    return real_->reachable_bytes(address, wanted);
  }
  void synchronize() override { real_->synchronize(); }
  void write(DeviceAddress to, std::span<const std::byte> from) override { real_->write(to, from); }
  void read(std::span<std::byte> to, DeviceAddress from) override { real_->read(to, from); }
  void fill(DeviceAddress to, std::byte value, size_t bytes) override {
    real_->fill(to, value, bytes);
  }
  std::unique_ptr<detail::BackendStream> create_stream() override {
    return std::make_unique<Queue>(*this);
  }
  std::unique_ptr<detail::Turn> create_turn() override {
    struct Unordered final : detail::Turn {
      void take(detail::BackendStream&, bool) override {}
      void pass(detail::BackendStream&, bool) override {}
    };
    return std::make_unique<Unordered>();
  }
  std::unique_ptr<detail::BackendModule> load(
      std::shared_ptr<const CompiledKernel> kernel) override {
    return real_->load(kernel);
  }
  void encode(detail::TensorMap& map, const detail::TensorMapDescription& description) override {
    real_->encode(map, description);
  }
  std::string enable_peer_access(Backend& peer) override { return real_->enable_peer_access(peer); }

  std::optional<int> lost_rank;
  /// What the streams that are made from now on say of themselves.
  detail::StreamStatus status_of_new_streams;

 private:
  struct Queue final : detail::BackendStream {
    explicit Queue(Meddler& device)
        : device(device), real(device.real_->create_stream()), pose(device.status_of_new_streams) {}

    void launch(const detail::BackendModule& module, const detail::Launch& launch) override {
      if (launch.rank != device.lost_rank) real->launch(module, launch);
    }
    void copy(DeviceAddress to, DeviceAddress from, size_t bytes) override {
      real->copy(to, from, bytes);
    }
    void zero(DeviceAddress to, size_t bytes) override { real->zero(to, bytes); }
    void wait_for(BackendStream& other) override {
      real->wait_for(*static_cast<Queue&>(other).real);
    }
    void wait_until(DeviceAddress counter, int64_t value) override {
      real->wait_until(counter, value);
    }
    void synchronize() override { real->synchronize(); }
    void* native_handle() const override { return real->native_handle(); }
    detail::StreamStatus status() const override { return pose; }

    Meddler& device;
    std::unique_ptr<detail::BackendStream> real;
    detail::StreamStatus pose;
  };

  std::shared_ptr<detail::Backend> real_;
};

}  // namespace inlay::test
