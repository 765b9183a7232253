// PASSES: overlap-launches

// OPTIONS: overlap_launches
// The prologue goes on into the roles, and the warpgroups that have no branch get one.
// CHECK-LABEL: "roles"
// CHECK-NOT: inlay.follow
// CHECK: inlay.sync block
// CHECK-NEXT: scf.if
// CHECK-NEXT:   inlay.set_registers 40
// CHECK-NEXT:   inlay.store
// CHECK-NEXT:   inlay.follow
// CHECK-NEXT:   inlay.store
// CHECK-NEXT: } else {
// CHECK-NEXT:   inlay.follow
// CHECK-NEXT: }
// CHECK-NOT: inlay.follow
inlay.kernel "roles" {
  %loads = inlay.scalar "loads" : i1
  %out = inlay.operand output "out" sizes [] strides [] alignment 16 : !inlay.ref<global, i1>
  %variable = inlay.alloc "variable" : !inlay.ref<variable, i1>
  %barrier = inlay.alloc "barrier" {arrivals = 1} : !inlay.ref<shared, !inlay.barrier>
  inlay.init_barriers %barrier : !inlay.ref<shared, !inlay.barrier>
  inlay.sync block
  scf.if %loads {
    inlay.set_registers 40
    inlay.store %loads, %variable : i1, !inlay.ref<variable, i1>
    inlay.store %loads, %out : i1, !inlay.ref<global, i1>
  }
  inlay.sync block
}

// -----
// OPTIONS: overlap_launches
// CHECK-LABEL: "branch"
// CHECK: inlay.follow
// CHECK-NEXT: scf.if
// CHECK-NOT: inlay.follow
inlay.kernel "branch" {
  %condition = inlay.scalar "condition" : i1
  scf.if %condition { inlay.sync warpgroup }
}

// -----
// OPTIONS: overlap_launches
// A span is logged to global memory.
// CHECK-LABEL: "logs"
// CHECK-NEXT: inlay.follow
// CHECK-NEXT: inlay.begin_span
inlay.kernel "logs" {
  inlay.begin_span "all"
  inlay.end_span
}

// -----
// OPTIONS: overlap_launches
// CHECK-LABEL: "only_prologue"
// CHECK-NEXT: inlay.sync block
// CHECK-NEXT: inlay.follow
inlay.kernel "only_prologue" {
  inlay.sync block
}

// -----
// OPTIONS: overlap_launches
// CHECK-LABEL: "resident"
// CHECK: inlay.follow
// CHECK-NEXT: inlay.await
inlay.kernel "resident" {
  %one = arith.constant 1 : i32
  %flag = inlay.semaphores "flag" : !inlay.ref<global, !inlay.semaphore>
  inlay.await %flag, %one : !inlay.ref<global, !inlay.semaphore>
}

// -----
// CHECK-LABEL: "not_asked"
// CHECK-NOT: inlay.follow
inlay.kernel "not_asked" {
  inlay.sync block
}
