// PASSES: plan-shared-memory

// Nested scopes add up, and siblings share.
// CHECK-LABEL: "stack" attributes {shared_bytes = 120000 : i64}
inlay.kernel "stack" {
  inlay.scope {
    // CHECK: "outer" {offset = 0 : i64}
    %outer = inlay.alloc "outer" : !inlay.ref<shared, 60000xi8>
    inlay.scope {
      // CHECK: "first" {offset = 60000 : i64}
      %first = inlay.alloc "first" : !inlay.ref<shared, 60000xi8>
    }
    inlay.scope {
      // CHECK: "second" {offset = 60000 : i64}
      %second = inlay.alloc "second" : !inlay.ref<shared, 100xi8>
    }
  }
}

// -----
// CHECK-LABEL: "alignment" attributes {shared_bytes = 3072 : i64}
inlay.kernel "alignment" {
  inlay.scope {
    // CHECK: "bytes" {offset = 1048 : i64}
    // CHECK: "barrier" {arrivals = 1 : i64, offset = 1040 : i64}
    // CHECK: "vector" {offset = 1024 : i64}
    // CHECK: "tile" {offset = 0 : i64}
    %bytes = inlay.alloc "bytes" : !inlay.ref<shared, 3xi8>
    %barrier = inlay.alloc "barrier" {arrivals = 1} : !inlay.ref<shared, !inlay.barrier>
    %vector = inlay.alloc "vector" : !inlay.ref<shared, 4xf32>
    %tile = inlay.alloc "tile" : !inlay.ref<shared, 8x64xf16, swizzle 128>
    inlay.scope {
      // CHECK: "inner" {offset = 2048 : i64}
      %inner = inlay.alloc "inner" : !inlay.ref<shared, 8x64xf16, swizzle 128>
    }
  }
}

// -----
// Each stage of 16 bytes starts where TMA can reach it.
// CHECK-LABEL: "stages" attributes {shared_bytes = 384 : i64}
// CHECK: "ring" {offset = 0 : i64, padded_dim = 0 : i64}
inlay.kernel "stages" {
  %one = arith.constant 1 : i64
  %four = arith.constant 4 : i64
  %out = inlay.operand output "out" sizes [%four] strides [%one] alignment 16 : !inlay.ref<global, 4xf32>
  inlay.scope {
    %ring = inlay.alloc "ring" : !inlay.ref<shared, 3x4xf32>
    %stage = inlay.index %ring dim 0 at %one : !inlay.ref<shared, 3x4xf32> -> !inlay.ref<shared, 4xf32>
    inlay.copy_out %stage, %out : !inlay.ref<shared, 4xf32>, !inlay.ref<global, 4xf32>
  }
}

// -----
// CHECK-LABEL: "brimful" attributes {shared_bytes = 232448 : i64}
inlay.kernel "brimful" {
  inlay.scope { %all = inlay.alloc "all" : !inlay.ref<shared, 232448xi8> }
}

// -----
// CHECK: error: input:7: shared memory needs 232,449 bytes and an sm_90a block has 232,448
// CHECK-NEXT: input:7 all i8[232448] 232,448
// CHECK-NEXT: input:8 more i8 1
inlay.kernel "overflow" {
  inlay.scope {
    %all = inlay.alloc "all" : !inlay.ref<shared, 232448xi8>
    %more = inlay.alloc "more" : !inlay.ref<shared, i8>
  }
}
