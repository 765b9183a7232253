// PASSES: guard-indices

!ring = !inlay.ref<shared, 4x8xf32>
!stage = !inlay.ref<shared, 8xf32>

// A check serves the accesses that it comes before on every path.
// CHECK-LABEL: "unknown"
// CHECK: scf.if
// CHECK: inlay.check_index %{{.*}} up_to %{{.*}}, "it takes dimension 0 of 'ring'"
// CHECK-NEXT: inlay.load
// CHECK: inlay.check_index
// CHECK-NEXT: inlay.load
// CHECK-NEXT: inlay.load
inlay.kernel "unknown" {
  %at = inlay.scalar "at" : i64
  %sometimes = inlay.scalar "sometimes" : i1
  %ring = inlay.alloc "ring" : !ring
  %stage = inlay.index %ring dim 0 at %at : !ring -> !stage
  scf.if %sometimes {
    %a = inlay.load %stage : !stage -> tensor<8xf32>
  }
  %b = inlay.load %stage : !stage -> tensor<8xf32>
  %c = inlay.load %stage : !stage -> tensor<8xf32>
}

// -----
!ring = !inlay.ref<shared, 4x8xf32>
!stage = !inlay.ref<shared, 8xf32>

// CHECK-LABEL: "proved"
// CHECK-NOT: inlay.check_index
inlay.kernel "proved" {
  %four = arith.constant 4 : i64
  %at = inlay.axis grid "block" size %four
  %ring = inlay.alloc "ring" : !ring
  %stage = inlay.index %ring dim 0 at %at : !ring -> !stage
  %a = inlay.load %stage : !stage -> tensor<8xf32>
}

// -----
!ring = !inlay.ref<shared, 4x8xf32>
!stage = !inlay.ref<shared, 8xf32>

// CHECK-LABEL: "unsigned"
// CHECK-NOT: inlay.check_index
inlay.kernel "unsigned" {
  %any = inlay.scalar "any" : i64
  %four = arith.constant 4 : i64
  %at = inlay.divide remainder %any, %four {is_unsigned} : i64
  %ring = inlay.alloc "ring" : !ring
  %stage = inlay.index %ring dim 0 at %at : !ring -> !stage
  %a = inlay.load %stage : !stage -> tensor<8xf32>
}
