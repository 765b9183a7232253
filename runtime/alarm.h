#pragma once

#include <exception>
#include <mutex>

#include "inlay/runtime/fault_board.h"

namespace inlay::detail {

/// An error that one thread finds and others throw. The first stays for good.
class Alarm {
 public:
  /// `device` is where the work runs that it is about.
  explicit Alarm(std::shared_ptr<Backend> device) : device_(std::move(device)) {
    device_->faults().prepare(*device_);
  }

  void raise(const std::exception_ptr& error) {
    const std::scoped_lock lock(mutex_);
    if (!error_) error_ = error;
  }

  std::exception_ptr error() const {
    const std::scoped_lock lock(mutex_);
    return error_;
  }

  bool is_raised() const { return error() != nullptr; }

  void check() const {
    if (is_raised()) std::rethrow_exception(error());
  }

  /// It is raised, and work is about to be cut short. Unless the host program knows, that is a
  /// fault of the device.
  void post() {
    const std::scoped_lock lock(mutex_);
    if (!is_reported_) device_->faults().post(error_);
  }

  /// `check`, for an error that goes to the host program.
  void report() const {
    const std::scoped_lock lock(mutex_);
    if (!error_) return;
    is_reported_ = true;
    device_->faults().withdraw(error_);
    std::rethrow_exception(error_);
  }

 private:
  std::shared_ptr<Backend> device_;
  mutable std::mutex mutex_;
  std::exception_ptr error_;
  mutable bool is_reported_ = false;
};

}  // namespace inlay::detail
