// PASSES: plan-shared-memory route-copies order-accesses

!x = !inlay.ref<global, 8x257xbf16>
!part = !inlay.ref<global, 8x64xbf16>
!tile = !inlay.ref<shared, 8x64xbf16>
!barrier = !inlay.ref<shared, !inlay.barrier>

// With an odd pitch the threads copy, and all have finished before their leader arrives.
// CHECK-LABEL: "odd pitch"
// CHECK-NOT: inlay.copy_in
// CHECK: inlay.thread_copy
// CHECK: inlay.sync warpgroup
// CHECK-NEXT: inlay.expect %{{.*}}, %c0_i32
// CHECK: inlay.thread_copy
// CHECK: inlay.sync warpgroup
// CHECK-NEXT: inlay.deliver %{{.*}}, 1024
// CHECK: inlay.thread_copy
// CHECK-NEXT: inlay.copy_out_commit
inlay.kernel "odd pitch" {
  %c1 = arith.constant 1 : i64
  %c8 = arith.constant 8 : i64
  %c64 = arith.constant 64 : i64
  %c257 = arith.constant 257 : i64
  %x = inlay.operand in_out "x" sizes [%c8, %c257] strides [%c257, %c1] alignment 16 : !x
  %tile = inlay.alloc "tile" : !tile
  %landed = inlay.alloc "landed" {arrivals = 1} : !barrier
  %part = inlay.slice %x dim 1 from %c64 size %c64 : !x -> !part
  inlay.copy_in %part, %tile, %landed : !part, !tile, !barrier
  inlay.copy_in %part, %tile, %landed {raw} : !part, !tile, !barrier
  inlay.copy_out %tile, %part : !tile, !part
}

// -----
!x = !inlay.ref<global, 8x466xi8>
!part = !inlay.ref<global, 8x64xi8>
!tile = !inlay.ref<shared, 8x64xi8>
!barrier = !inlay.ref<shared, !inlay.barrier>

// An edge inside 16 bytes stops a load, but a store only if the threads do it.
// CHECK-LABEL: "ragged edge"
// CHECK-NOT: scf.if
// CHECK: inlay.copy_in
// CHECK: %[[FITS:.*]] = arith.cmpi sle, %{{.*}}, %c402
// CHECK: scf.if %[[FITS]]
// CHECK: inlay.copy_out %
// CHECK-NEXT: else
// CHECK: inlay.thread_copy
inlay.kernel "ragged edge" {
  %c1 = arith.constant 1 : i64
  %c8 = arith.constant 8 : i64
  %c64 = arith.constant 64 : i64
  %c466 = arith.constant 466 : i64
  %c512 = arith.constant 512 : i64
  %x = inlay.operand in_out "x" sizes [%c8, %c466] strides [%c512, %c1] alignment 16 : !x
  %block = inlay.axis grid "block" size %c8
  %tile = inlay.alloc "tile" : !tile
  %landed = inlay.alloc "landed" {arrivals = 1} : !barrier
  %start = arith.muli %block, %c64 : i64
  %part = inlay.slice %x dim 1 from %start size %c64 : !x -> !part
  inlay.copy_in %part, %tile, %landed : !part, !tile, !barrier
  inlay.copy_out %tile, %part : !tile, !part
}
