// PASSES: plan-shared-memory lower-thread-copies

!x = !inlay.ref<global, 100x33xf32>
!turned = !inlay.ref<global, 33x100xf32>
!tile = !inlay.ref<shared, 33x100xf32>

// Threads run along the global rows, in pieces of 32 of them, and then take the 4 that are left.
// CHECK-LABEL: "pieces"
// CHECK: scf.for %{{.*}} to %c3_i64
// CHECK: inlay.load %{{.*}} : !inlay.ref<global, 32x33xf32>
// CHECK-NEXT: inlay.store
// CHECK-NEXT: }
// CHECK: inlay.load %{{.*}} : !inlay.ref<global, 4x33xf32>
// CHECK-NEXT: inlay.store
inlay.kernel "pieces" {
  %c1 = arith.constant 1 : i64
  %c33 = arith.constant 33 : i64
  %c100 = arith.constant 100 : i64
  %x = inlay.operand input "x" sizes [%c100, %c33] strides [%c33, %c1] alignment 16 : !x
  %tile = inlay.alloc "tile" : !tile
  %turned = inlay.transpose %x [1, 0] : !x -> !turned
  inlay.thread_copy %turned, %tile : !turned, !tile
}
