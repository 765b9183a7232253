// PASSES: guard-scopes

!barrier = !inlay.ref<shared, !inlay.barrier>

// CHECK-LABEL: "block"
inlay.kernel "block" {
  // CHECK-NEXT: %[[B:.*]] = inlay.alloc "b"
  // CHECK-NEXT: inlay.init_barriers %[[B]]
  // CHECK-NEXT: inlay.sync block
  // CHECK-NEXT: %[[DATA:.*]] = inlay.alloc "data"
  // CHECK-NEXT: inlay.arrive
  // CHECK-NEXT: inlay.release %[[DATA]]
  // CHECK-NEXT: inlay.sync block
  // CHECK-NEXT: inlay.invalidate_barriers %[[B]]
  // CHECK-NEXT: inlay.sync block
  inlay.scope {
    %data = inlay.alloc "data" : !inlay.ref<shared, 4xf32>
    %b = inlay.alloc "b" {arrivals = 1} : !barrier
    inlay.arrive %b : !barrier
  }
  // An accumulator is one warpgroup's own.
  // CHECK-NEXT: inlay.alloc "sums"
  // CHECK-NEXT: inlay.release
  inlay.scope { %sums = inlay.alloc "sums" : !inlay.ref<accumulator, 64x8xf32> }
  // Nothing reuses the last scope's bytes.
  // CHECK-NEXT: inlay.alloc "last"
  // CHECK-NEXT: inlay.release
  // CHECK-NEXT: }
  inlay.scope { %last = inlay.alloc "last" : !inlay.ref<shared, 4xf32> }
}

// -----
// A block that has waited for its peers exits without them. To reuse the bytes takes more, as
// their arrivals release nothing to the cluster.
// CHECK-LABEL: "drained"
// CHECK: inlay.init_barriers
// CHECK-NEXT: inlay.sync cluster
// CHECK-NEXT: inlay.arrive
// CHECK-NEXT: inlay.sync cluster
// CHECK-NEXT: inlay.invalidate_barriers
// CHECK-NEXT: inlay.sync cluster
// CHECK: inlay.init_barriers
// CHECK-NEXT: inlay.sync cluster
// CHECK-NEXT: inlay.arrive
// CHECK-NEXT: }
inlay.kernel "drained" {
  %two = arith.constant 2 : i64
  %block = inlay.axis cluster "block" size %two
  inlay.scope {
    %b = inlay.alloc "b" {arrivals = 1, is_drained} : !inlay.ref<shared, !inlay.barrier>
    inlay.arrive %b on %block : !inlay.ref<shared, !inlay.barrier>
  }
  inlay.scope {
    %b = inlay.alloc "b" {arrivals = 1, is_drained} : !inlay.ref<shared, !inlay.barrier>
    inlay.arrive %b on %block : !inlay.ref<shared, !inlay.barrier>
  }
}

// -----
// A block must not exit while a peer may still arrive on it.
// CHECK-LABEL: "cluster"
// CHECK: inlay.init_barriers
// CHECK-NEXT: inlay.sync cluster
// CHECK-NEXT: inlay.arrive
// CHECK-NEXT: inlay.sync cluster
inlay.kernel "cluster" {
  %two = arith.constant 2 : i64
  %block = inlay.axis cluster "block" size %two
  inlay.scope {
    %b = inlay.alloc "b" {arrivals = 1} : !inlay.ref<shared, !inlay.barrier>
    inlay.arrive %b on %block : !inlay.ref<shared, !inlay.barrier>
  }
}

// -----
// CHECK: error: input:11: every warpgroup must reach a scope with shared memory or barriers, but they can differ in the loop, branch or role at input:10
inlay.kernel "divergent" {
  %one = arith.constant 1 : i64
  %two = arith.constant 2 : i64
  %warpgroup = inlay.axis warpgroup "warpgroup" size %two
  %end = scf.for %i = %one to %two step %one iter_args(%carry = %one) -> i64 : i64 {
    scf.yield %warpgroup : i64
  }
  scf.for %i = %one to %end step %one : i64 {
    inlay.scope { %data = inlay.alloc "data" : !inlay.ref<shared, 4xf32> }
  }
}
