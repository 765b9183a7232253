#include "inlay/runtime/c.h"

#include <charconv>
#include <fmt/format.h>
#include <iterator>
#include <new>
#include <sstream>

#include "inlay/runtime/bundle/bundle.h"
#include "inlay/runtime/cuda/backend.h"
#include "inlay/runtime/launch/instance.h"
#include "inlay/runtime/mesh/mesh_state.h"

// NOLINTBEGIN(readability-identifier-naming): the C interface names them.
struct inlay_bundle {
  inlay::Bundle bundle;
};

struct inlay_instance {
  inlay::Device device;
  inlay::Instance instance;
};

struct inlay_mesh {
  inlay::Mesh mesh;
};

struct inlay_mesh_instance {
  inlay::Mesh mesh;
  inlay::MeshInstance instance;
};
// NOLINTEND(readability-identifier-naming)

namespace inlay {
namespace {

constexpr int32_t most_dimensions = 64;
constexpr size_t most_arguments = 4096;

// It holds the text, and unlike a copy of that needs no memory.
thread_local std::exception_ptr last_error;
thread_local const char* last_message = "";

inlay_status fail(inlay_status status, const std::exception& error) noexcept {
  last_error = std::current_exception();
  last_message = error.what();
  return status;
}

inlay_status guarded(const auto& call) noexcept {
  try {
    call();
    return INLAY_OK;
  } catch (const FileError& error) {
    return fail(INLAY_FILE_ERROR, error);
  } catch (const ResourceError& error) {
    return fail(INLAY_RESOURCE_ERROR, error);
  } catch (const DeviceError& error) {
    return fail(INLAY_DEVICE_ERROR, error);
  } catch (const DeviceFault& error) {
    return fail(INLAY_DEVICE_FAULT, error);
  } catch (const InternalError& error) {
    return fail(INLAY_INTERNAL_ERROR, error);
  } catch (const Error& error) {
    return fail(INLAY_ARGUMENT_ERROR, error);
  } catch (const std::bad_alloc& error) {
    return fail(INLAY_RESOURCE_ERROR, error);
  } catch (const std::exception& error) {
    return fail(INLAY_INTERNAL_ERROR, error);
  }
}

template <typename T>
T* required(T* pointer, std::string_view name) {
  if (pointer == nullptr) throw ArgumentError(fmt::format("'{}' must not be null", name));
  return pointer;
}

// Opening a device asks the driver, which may refuse once a kernel has trapped.
Device device_of(int gpu) try {
  return gpu == INLAY_CURRENT_CONTEXT ? Device::current() : Device::cuda(gpu);
} catch (const DeviceFault&) {
  detail::cuda::check_all_devices();
  throw;
}

std::vector<std::string> words_of(const char* text) {
  std::istringstream stream(text == nullptr ? "" : text);
  return {std::istream_iterator<std::string>(stream), {}};
}

std::map<std::string, int64_t> parse_extents(const char* text) {
  std::map<std::string, int64_t> extents;
  for (const auto& [name, value] : detail::parse_settings(words_of(text))) {
    const char* end = value.data() + value.size();
    const auto [stop, status] = std::from_chars(value.data(), end, extents[name]);
    if (status == std::errc() && stop == end) continue;
    throw ArgumentError(fmt::format("the largest '{}' must be an integer, not '{}'", name, value));
  }
  return extents;
}

const CompiledKernel& find_kernel(const inlay_bundle* bundle, const char* kernel) {
  const std::vector<std::string> words = words_of(kernel);
  if (words.empty()) throw ArgumentError("'kernel' must start with a kernel's name");
  return required(bundle, "bundle")
      ->bundle.find(words.front(), detail::parse_settings({words.begin() + 1, words.end()}));
}

std::vector<Stream> borrow_streams(const Mesh& mesh, void* const* handles) {
  std::vector<Stream> streams;
  for (const Device& device : mesh.devices())
    streams.push_back(device.borrow_stream(required(handles, "streams")[streams.size()]));
  return streams;
}

void check_count(const inlay_argument* arguments, size_t count) {
  if (count > 0) required(arguments, "arguments");
  if (count > most_arguments)
    throw ArgumentError(fmt::format("no kernel takes {} arguments", count));
}

void describe(const inlay_argument& tensor, size_t position, TensorView& view) {
  const auto refusal = [&](std::string_view complaint) {
    return ArgumentError(fmt::format("argument {} {}", position, complaint));
  };
  if (tensor.dtype == nullptr) throw refusal("is a tensor without a dtype");
  const std::optional<DType> dtype = parse_dtype(tensor.dtype);
  if (!dtype) throw refusal(fmt::format("has the unknown dtype '{}'", tensor.dtype));
  if (tensor.dimensions < 0 || tensor.dimensions > most_dimensions) {
    throw refusal(
        fmt::format("has {} dimensions, not 0 to {}", tensor.dimensions, most_dimensions));
  }
  if (tensor.dimensions > 0 && tensor.shape == nullptr)
    throw refusal("is a tensor without a shape");
  view.address = reinterpret_cast<DeviceAddress>(tensor.data);
  view.dtype = *dtype;
  view.shape.assign(tensor.shape, tensor.shape + tensor.dimensions);
  view.strides.assign(tensor.strides, tensor.strides + (tensor.strides ? tensor.dimensions : 0));
}

// The result lasts until the thread's next call, which reuses its memory.
std::span<const Argument> convert(std::span<const inlay_argument> given) {
  thread_local std::vector<TensorView> views;
  thread_local std::vector<Argument> arguments;
  if (views.size() < given.size()) views.resize(given.size());
  arguments.clear();
  for (size_t position = 0; position < given.size(); ++position) {
    switch (const inlay_argument& argument = given[position]; argument.kind) {
      case INLAY_TENSOR:
        describe(argument, position, views[position]);
        arguments.emplace_back(views[position]);
        break;
      case INLAY_INTEGER:
        arguments.emplace_back(argument.integer);
        break;
      case INLAY_UNSIGNED:
        arguments.emplace_back(static_cast<uint64_t>(argument.integer));
        break;
      case INLAY_REAL:
        arguments.emplace_back(argument.real);
        break;
      default:
        throw ArgumentError(
            fmt::format("argument {} has the unknown kind {}", position, argument.kind));
    }
  }
  return arguments;
}

}  // namespace
}  // namespace inlay

using inlay::guarded;
using inlay::required;

const char* inlay_last_error(void) { return inlay::last_message; }

inlay_status inlay_bundle_load(const char* path, inlay_bundle** bundle) {
  return guarded([&] {
    *required(bundle, "bundle") = nullptr;
    *bundle = new inlay_bundle{inlay::Bundle::load(required(path, "path"))};
  });
}

inlay_status inlay_bundle_parse(const void* bytes, size_t size, inlay_bundle** bundle) {
  return guarded([&] {
    *required(bundle, "bundle") = nullptr;
    const std::string_view file(static_cast<const char*>(required(bytes, "bytes")), size);
    *bundle = new inlay_bundle{inlay::Bundle::parse(file)};
  });
}

void inlay_bundle_free(inlay_bundle* bundle) { delete bundle; }

inlay_status inlay_instance_create(const inlay_bundle* bundle, const char* kernel,
                                   const char* largest_extents, int gpu,
                                   inlay_instance** instance) {
  return guarded([&] {
    *required(instance, "instance") = nullptr;
    const inlay::CompiledKernel& compiled = inlay::find_kernel(bundle, kernel);
    const inlay::PrepareOptions options{.largest_extents = inlay::parse_extents(largest_extents)};
    const inlay::Device device = inlay::device_of(gpu);
    *instance = new inlay_instance{device, inlay::Instance(compiled, device, options, /*here=*/{})};
  });
}

void inlay_instance_free(inlay_instance* instance) { delete instance; }

inlay_status inlay_release_memory(int gpu) {
  return guarded([&] { inlay::device_of(gpu).synchronize(); });
}

inlay_status inlay_launch(inlay_instance* instance, void* stream, const inlay_argument* arguments,
                          size_t count) {
  return guarded([&] {
    inlay::check_count(arguments, count);
    const inlay::Stream borrowed = required(instance, "instance")->device.borrow_stream(stream);
    instance->instance.launch(borrowed, inlay::convert({arguments, count}));
  });
}

inlay_status inlay_synchronize(inlay_instance* instance, void* stream) {
  return guarded(
      [&] { required(instance, "instance")->device.borrow_stream(stream).synchronize(); });
}

inlay_status inlay_set_fault_policy(int gpu, int policy) {
  return guarded([&] {
    if (policy != INLAY_FAULTS_TRAP && policy != INLAY_FAULTS_REPORT) {
      throw inlay::ArgumentError(fmt::format("there is no fault policy {}", policy));
    }
    inlay::device_of(gpu).set_fault_policy(
        policy == INLAY_FAULTS_TRAP ? inlay::FaultPolicy::trap : inlay::FaultPolicy::report);
  });
}

inlay_status inlay_check_faults(int gpu) {
  return guarded([&] { inlay::device_of(gpu).check_faults(); });
}

inlay_status inlay_clear_faults(int gpu) {
  return guarded([&] { inlay::device_of(gpu).clear_faults(); });
}

inlay_status inlay_mesh_create(const int* gpus, int ranks, inlay_mesh** mesh) {
  return guarded([&] {
    *required(mesh, "mesh") = nullptr;
    inlay::detail::check_mesh_size(ranks);
    std::vector<inlay::Device> devices;
    std::ranges::transform(std::span(required(gpus, "gpus"), ranks), std::back_inserter(devices),
                           inlay::device_of);
    *mesh = new inlay_mesh{inlay::Mesh(devices)};
  });
}

inlay_status inlay_mesh_from_nccl(void* communicator, inlay_mesh** mesh) {
  return guarded([&] {
    *required(mesh, "mesh") = nullptr;
    *mesh = new inlay_mesh{inlay::Mesh::from_nccl(required(communicator, "communicator"))};
  });
}

inlay_status inlay_mesh_from_environment(int gpu, inlay_mesh** mesh) {
  return guarded([&] {
    *required(mesh, "mesh") = nullptr;
    *mesh = new inlay_mesh{inlay::Mesh::from_environment(inlay::device_of(gpu))};
  });
}

inlay_status inlay_mesh_ranks(const inlay_mesh* mesh, int* ranks, int* first_local_rank) {
  return guarded([&] {
    const inlay::Mesh& own = required(mesh, "mesh")->mesh;
    if (ranks != nullptr) *ranks = own.size();
    if (first_local_rank != nullptr) *first_local_rank = own.local_ranks().front();
  });
}

inlay_status inlay_mesh_reset(const inlay_mesh* mesh) {
  return guarded([&] { required(mesh, "mesh")->mesh.reset(); });
}

void inlay_mesh_free(inlay_mesh* mesh) { delete mesh; }

inlay_status inlay_mesh_instance_create(const inlay_bundle* bundle, const char* kernel,
                                        const char* largest_extents, const inlay_mesh* mesh,
                                        inlay_mesh_instance** instance) {
  return guarded([&] {
    *required(instance, "instance") = nullptr;
    const inlay::Mesh& own = required(mesh, "mesh")->mesh;
    const inlay::PrepareOptions options{.largest_extents = inlay::parse_extents(largest_extents)};
    *instance = new inlay_mesh_instance{
        own, inlay::MeshInstance(inlay::find_kernel(bundle, kernel), own, options, /*here=*/{})};
  });
}

void inlay_mesh_instance_free(inlay_mesh_instance* instance) { delete instance; }

inlay_status inlay_mesh_launch(inlay_mesh_instance* instance, void* const* streams,
                               const inlay_argument* arguments, size_t count) {
  return guarded([&] {
    inlay::check_count(arguments, count);
    const std::vector<inlay::Stream> borrowed =
        inlay::borrow_streams(required(instance, "instance")->mesh, streams);
    const std::span<const inlay::Argument> all =
        inlay::convert({arguments, count * borrowed.size()});
    std::vector<std::vector<inlay::Argument>> by_rank;
    for (size_t rank = 0; rank < borrowed.size(); ++rank) {
      const std::span<const inlay::Argument> own = all.subspan(rank * count, count);
      by_rank.emplace_back(own.begin(), own.end());
    }
    instance->instance.launch(by_rank, borrowed);
  });
}

inlay_status inlay_mesh_synchronize(inlay_mesh_instance* instance, void* const* streams) {
  return guarded([&] {
    const inlay::Mesh& mesh = required(instance, "instance")->mesh;
    mesh.synchronize(inlay::borrow_streams(mesh, streams));
  });
}
