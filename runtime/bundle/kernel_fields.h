// The stored form of a CompiledKernel. Bundles that users keep depend on the order of these lists,
// on the numbers of the enumerators, and on the layouts that the PTX shares with the runtime:
// control_block.h, print_log.h and profile_log.h. A change to any of them needs a new format.
#pragma once

#include "inlay/runtime/kernel/compiled_kernel.h"

namespace inlay {

void fields(auto& archive, SourceLine& line) { archive(line.file, line.line); }

void fields(auto& archive, Expr& expr) {
  archive.between(expr.kind, Expr::Kind::constant, Expr::Kind::max);
  archive(expr.value, expr.operands);
}

void fields(auto& archive, ExtentSpec& extent) {
  archive(extent.name, extent.multiple_of, extent.max, extent.declared_at);
  if (archive.format() >= 2) archive(extent.by_rank);
}

void fields(auto& archive, OperandSpec& operand) {
  archive.between(operand.kind, OperandKind::input, OperandKind::scratch);
  archive.between(operand.dtype, boolean, archive.format() >= 2 ? e8m0 : f32);
  archive(operand.name, operand.shape, operand.strides, operand.alignment, operand.sharded_dim,
          operand.declared_at);
  if (archive.format() >= 2) archive(operand.in_place_with, operand.is_inbox);
}

void fields(auto& archive, Signature& signature) {
  archive(signature.extents, signature.operands, signature.ranks);
}

void fields(auto& archive, CompiledKernel& kernel) {
  archive(kernel.name, kernel.ptx, kernel.signature, kernel.launch, kernel.cubin,
          kernel.assembler_log);
  if (archive.format() >= 2) archive(kernel.variants);
}

namespace detail {

void fields(auto& archive, TensorMapRecipe& map) {
  archive(map.operand, map.base_offset, map.sizes, map.byte_strides, map.box, map.swizzle_bytes);
}

void fields(auto& archive, Parameter& parameter) {
  using enum Parameter::Kind;
  archive.between(parameter.kind, address, archive.format() >= 2 ? fault_count : tensor_map);
  archive(parameter.index, parameter.of_every_rank);
  if (parameter.kind == table) archive(parameter.count);
}

void fields(auto& archive, SharedBuffer& buffer) {
  archive(buffer.name, buffer.type, buffer.offset, buffer.bytes, buffer.declared_at,
          buffer.element_bits, buffer.shape, buffer.strides, buffer.swizzle_bytes,
          buffer.panel_stride, buffer.arrivals, buffer.has_padding);
}

void fields(auto& archive, SemaphoreArray& array) {
  archive(array.name, array.first, array.count, array.declared_at);
}

void fields(auto& archive, DynamicSemaphoreArray& array) {
  archive(array.name, array.shape, array.declared_at);
}

void fields(auto& archive, CallSite& site) { archive(site.lines, site.shared_buffers); }

void fields(auto& archive, PrintFormat::Value& value) {
  archive.between(value.dtype, boolean, archive.format() >= 2 ? e8m0 : f32);
  archive(value.shape);
}

void fields(auto& archive, PrintFormat& format) { archive(format.texts, format.values); }

void fields(auto& archive, LaunchRecipe& launch) {
  archive(launch.entry, launch.blocks, launch.cluster_size, launch.threads, launch.shared_bytes,
          launch.needs_residency, launch.first_wait, launch.waits_for_peers, launch.overlaps,
          launch.parameters, launch.tensor_maps, launch.semaphores, launch.shared_buffers,
          launch.call_sites, launch.assertions, launch.prints, launch.scopes);
  if (archive.format() >= 2) archive(launch.protocol);
  if (launch.takes(Parameter::Kind::bank_size)) archive(launch.dynamic_semaphores);
  if (launch.takes(Parameter::Kind::formula)) archive(launch.formulas);
}

}  // namespace detail
}  // namespace inlay
