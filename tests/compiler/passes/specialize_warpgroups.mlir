// PASSES: specialize-warpgroups

// What the block shares stays outside, and each branch gets the loop with its own role in it.
// CHECK-LABEL: "unswitched"
// CHECK: %[[WARPGROUP:.*]] = inlay.axis warpgroup
// CHECK: inlay.alloc "shared"
// CHECK: inlay.scalar "late"
// CHECK: %[[COMPUTES:.*]] = arith.cmpi slt, %[[WARPGROUP]], %c2
// CHECK-NEXT: scf.if %[[COMPUTES]] {
// CHECK-NEXT:   inlay.set_registers 232
// CHECK-NEXT:   scf.for
// CHECK-NEXT:     inlay.wgmma_wait 1
// CHECK-NEXT:   }
// CHECK-NEXT:   inlay.sync block
// CHECK-NEXT: } else {
// CHECK-NEXT:   inlay.set_registers 40
// CHECK-NEXT:   scf.for
// CHECK-NEXT:     inlay.copy_out_wait 2
// CHECK-NEXT:   }
// CHECK-NEXT:   inlay.sync block
inlay.kernel "unswitched" attributes {registers = array<i64: 232, 232, 40>} {
  %three = arith.constant 3 : i64
  %warpgroup = inlay.axis warpgroup "warpgroup" size %three
  scf.for %i = %three to %three step %three : i64 {
    %shared = inlay.alloc "shared" : !inlay.ref<shared, 4xf32>
    inlay.role 0 to 2 { inlay.wgmma_wait 1 }
    inlay.role 2 to 3 registers 40 { inlay.copy_out_wait 2 }
  }
  %late = inlay.scalar "late" : f32
  inlay.sync block
}

// -----
// With equal budgets nothing needs copying.
// CHECK-LABEL: "in_place"
// CHECK-NOT: set_registers
// CHECK: scf.for
// CHECK: arith.cmpi ult
// CHECK-NEXT: scf.if
// CHECK-NEXT: inlay.wgmma_wait 1
inlay.kernel "in_place" {
  %three = arith.constant 3 : i64
  %warpgroup = inlay.axis warpgroup "warpgroup" size %three
  scf.for %i = %three to %three step %three : i64 {
    inlay.role 1 to 3 { inlay.wgmma_wait 1 }
  }
}
