// The double's graphs.
#include <utility>

#include "inlay/tests/runtime/cuda/fake_machine.h"

using namespace inlay::test;

Result cuStreamBeginCapture_v2(Handle stream, CaptureMode) {
  return act(__func__, stream_of(stream).gpu, [&] {
    stream_of(stream).capture.emplace().id = next_stream_id();
    stream_of(stream).leaves.clear();
  });
}

Result cuThreadExchangeStreamCaptureMode(CaptureMode*) {
  return act(__func__, no_context, [] {});
}

Result cuStreamIsCapturing(Handle stream, CaptureStatus* status) {
  return act(__func__, stream_of(stream).gpu, [&] {
    *status = stream_of(stream).capture ? CaptureStatus::active : CaptureStatus::none;
  });
}

Result cuStreamGetCaptureInfo_v2(Handle stream, CaptureStatus*, uint64_t* id, Handle* graph,
                                 const Handle** leaves, size_t* count) {
  Stream& own = stream_of(stream);
  return act(__func__, own.gpu, [&] {
    *graph = &own.capture.value();
    if (id == nullptr) return;
    *id = own.capture->id;
    *leaves = own.leaves.data();
    *count = own.leaves.size();
  });
}

Result cuStreamUpdateCaptureDependencies(Handle stream, Handle* nodes, size_t count,
                                         unsigned replaces) {
  Stream& own = stream_of(stream);
  return act(__func__, own.gpu, [&] {
    if (replaces != 0) own.leaves.clear();
    own.leaves.insert(own.leaves.end(), nodes, nodes + count);
  });
}

Result cuGraphAddEventWaitNode(Handle* node, Handle graph, const Handle* after, size_t count,
                               Handle) {
  return act(__func__, some_gpu(),
             [&] { *node = static_cast<Graph*>(graph)->add("wait", {after, count}); });
}

Result cuGraphAddEventRecordNode(Handle* node, Handle graph, const Handle* after, size_t count,
                                 Handle) {
  return act(__func__, some_gpu(),
             [&] { *node = static_cast<Graph*>(graph)->add("record", {after, count}); });
}

Result cuGraphAddDependencies(Handle graph, const Handle* from, const Handle* to, size_t count) {
  return act(__func__, some_gpu(), [&] {
    for (size_t at = 0; at < count; ++at)
      static_cast<Graph*>(graph)
          ->nodes.at(Graph::index_of(to[at]))
          .after.insert(Graph::index_of(from[at]));
  });
}

Result cuGraphRemoveDependencies(Handle graph, const Handle* from, const Handle* to, size_t count) {
  return act(__func__, some_gpu(), [&] {
    for (size_t at = 0; at < count; ++at)
      static_cast<Graph*>(graph)
          ->nodes.at(Graph::index_of(to[at]))
          .after.erase(Graph::index_of(from[at]));
  });
}

Result cuUserObjectCreate(Handle* object, void* data, void (*destroy)(void*), unsigned, unsigned) {
  return act(__func__, some_gpu(), [&] { *object = new std::shared_ptr<void>(data, destroy); });
}

Result cuUserObjectRelease(Handle object, unsigned) {
  return act(__func__, no_context, [&] { delete static_cast<std::shared_ptr<void>*>(object); });
}

Result cuGraphRetainUserObject(Handle graph, Handle object, unsigned, unsigned) {
  return act(__func__, no_context, [&] {
    const std::unique_ptr<std::shared_ptr<void>> moved(static_cast<std::shared_ptr<void>*>(object));
    static_cast<Graph*>(graph)->user_objects.push_back(*moved);
  });
}

Result cuStreamEndCapture(Handle stream, Handle* graph) {
  return call(__func__, no_context, [&] {
    if (!stream_of(stream).capture) return Result::invalid_value;
    fake_driver().last_graph = stream_of(stream).capture->nodes;
    *graph = &machine().graphs.emplace_back(*std::exchange(stream_of(stream).capture, {}));
    return Result::success;
  });
}

Result cuGraphInstantiateWithFlags(Handle* executable, Handle graph, unsigned long long) {
  return act(__func__, some_gpu(),
             [&] { *executable = &machine().graphs.emplace_back(*static_cast<Graph*>(graph)); });
}

Result cuGraphUpload(Handle, Handle stream) {
  return act(__func__, stream_of(stream).gpu, [] {});
}

Result cuGraphLaunch(Handle executable, Handle stream) {
  return act(__func__, stream_of(stream).gpu, [&] {
    for (const FakeLaunch& launch : static_cast<Graph*>(executable)->launches) {
      enqueue(stream_of(stream), launch);
    }
  });
}

Result cuGraphDestroy(Handle graph) {
  return act(__func__, no_context, [&] { *static_cast<Graph*>(graph) = {}; });
}

Result cuGraphExecDestroy(Handle executable) { return cuGraphDestroy(executable); }
