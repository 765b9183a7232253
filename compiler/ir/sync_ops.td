// Barriers, fences, semaphores and assertions.

def Inlay_ArriveOp : Inlay_Op<"arrive", [Releases<"warps">,
                                         ReachesCluster<"getBlock() != nullptr">]> {
  let summary = "This warpgroup's arrival on a barrier of its own block, or of one in its cluster";
  let arguments = (ins Syncs:$barrier, Optional<I64>:$block);
  let assemblyFormat = "$barrier (`on` $block^)? attr-dict `:` qualified(type($barrier))";
}

def Inlay_ExpectOp : Inlay_Op<"expect", [Releases<"leader">]> {
  let summary = "An arrival that also keeps the phase open until `bytes` more have landed";
  let arguments = (ins Syncs:$barrier, I32:$bytes);
}

def Inlay_DeliverOp : Inlay_Op<"deliver", [Derived, Releases<"leader">,
                                           ReachesCluster<"getToOthers()">]> {
  let summary = "Counts bytes that this warpgroup's threads have stored as landed, as TMA would";
  let description = [{
    With `to_others` they count in each other block of the cluster instead. A multicast lands only
    once every block has started it, and one such byte keeps that true where a block sends no data.
  }];
  let arguments = (ins Syncs:$barrier, I64Attr:$bytes, UnitAttr:$to_others);
}

def Inlay_WaitOp : Inlay_Op<"wait", [WaitsFor<"barrier">, Acquires<"warps">]> {
  let summary = "Waits until the barrier's latest phase of this parity has ended";
  let arguments = (ins Syncs:$barrier, I32:$parity);
}

def Inlay_TestOp : Inlay_Op<"test", [WaitsFor<"barrier">, Acquires<"warps">]> {
  let summary = "Whether a wait would pass at once. If so, it acquires as that would";
  let arguments = (ins Syncs:$barrier, I32:$parity);
  let results = (outs I1:$result);
}

def Inlay_InitBarriersOp : Inlay_Op<"init_barriers", [Derived]> {
  let summary = "The block's first thread sets up an allocation of barriers";
  let arguments = (ins Syncs:$barriers);
}

def Inlay_InvalidateBarriersOp : Inlay_Op<"invalidate_barriers", [Derived]> {
  let summary = "The block's first thread turns barriers back into plain memory";
  let arguments = (ins Syncs:$barriers);
}

def Inlay_SyncOp : Inlay_Op<"sync", [Releases<"warps">, WaitsFor<"warps">, Acquires<"warps">]> {
  let summary = "Waits for every thread of the team";
  let arguments = (ins Inlay_Team:$team);
  let hasVerifier = 0;
}

def Inlay_TakeTurnOp : Inlay_Op<"take_turn", [Derived]> {
  let summary = "Each warpgroup of a wide program waits until the one before it passes the turn";
  let description = "With `only_first` the others go on, as is needed for the last turn of all.";
  let arguments = (ins UnitAttr:$only_first);
}

def Inlay_PassTurnOp : Inlay_Op<"pass_turn", [Derived]> {
  let summary = "Each lets the next go, and the last the first; with `only_last` just that one";
  let arguments = (ins UnitAttr:$only_last);
}

def Inlay_ProxyFenceOp : Inlay_Op<"proxy_fence", [Sets<"fences = getSpace()">]> {
  let summary = "Orders each thread's own accesses to a space before those of TMA and wgmma";
  let arguments = (ins Inlay_Space:$space);
}

def Inlay_SignalOp : Inlay_Op<"signal", [Releases<"leader">]> {
  let summary = "Adds to a semaphore, and releases what this warpgroup has written";
  let description = "With `everywhere`, to that of every rank.";
  let arguments = (ins Syncs:$semaphore, I32:$amount, UnitAttr:$everywhere);
}

def Inlay_PeekOp : Inlay_Op<"peek"> {
  let summary = "Whether a local semaphore is at least `value`. It orders nothing";
  let arguments = (ins Syncs:$semaphore, I32:$value);
  let results = (outs I1:$result);
}

def Inlay_AwaitRanksOp : Inlay_Op<"await_ranks", [WaitsFor<"semaphore">]> {
  let summary = "Waits until all ranks have entered the launch";
  let hasVerifier = 0;
}

def Inlay_SendOp : Inlay_Op<"send"> {
  let summary = "Writes a whole view of an inbox, so that each element shows that it has arrived";
  let arguments = (ins Inlay_Data:$value, Syncs:$ref);
  let assemblyFormat = "$value `,` $ref attr-dict `:` type($value) `,` qualified(type($ref))";
}

def Inlay_ReceiveOp : Inlay_Op<"receive", [WaitsFor<"semaphore">]> {
  let summary = "Waits for each element of a view of a local inbox, and takes it out";
  let arguments = (ins Syncs:$ref);
  let results = (outs Inlay_Data:$result);
  let assemblyFormat = "$ref attr-dict `:` qualified(type($ref)) `->` type($result)";
}

def Inlay_AwaitOp : Inlay_Op<"await", [WaitsFor<"semaphore">, Acquires<"leader">]> {
  let summary = "Waits until a local semaphore is at least `value`, and may then subtract that";
  let description = "Past the launch's deadline it records a fault and falls through.";
  let arguments = (ins Syncs:$semaphore, I32:$value, UnitAttr:$decrement);
}

def Inlay_ClaimOp : Inlay_Op<"claim", [Acquires<"leader">]> {
  let summary = "If a local semaphore is exactly `value`, zeroes it and acquires; says whether it did";
  let arguments = (ins Syncs:$semaphore, I32:$value);
  let results = (outs I1:$result);
}

def Inlay_DrawOp : Inlay_Op<"draw", [Releases<"leader">, InFlight<"barrier">,
                                     ReachesCluster<"!getIsLocal()">]> {
  let summary = "Adds 1 to a local semaphore, and hands its old count to the whole cluster";
  let description = [{
    In each block the count lands in `slot`, an i32 of shared memory, with one arrival on `barrier`.
    With `is_local` it goes to this block alone.
  }];
  let arguments = (ins Syncs:$semaphore, Writes<"threads">:$slot, Syncs:$barrier,
                       UnitAttr:$is_local);
}

def Inlay_AssertOp : Inlay_Op<"assert"> {
  let summary = "Fails the launch with this message unless the condition holds, and carries on";
  let arguments = (ins I1:$condition, StrAttr:$message, Variadic<I64>:$shown);
  let assemblyFormat = "$condition `,` $message (`showing` $shown^)? attr-dict";
  let hasVerifier = 0;
}

def Inlay_CheckIndexOp : Inlay_Op<"check_index", [Derived]> {
  let summary = "Fails the launch unless `0 <= index <= last`, and carries on";
  let arguments = (ins I64:$index, I64:$last, StrAttr:$subject);
  let assemblyFormat = "$index `up_to` $last `,` $subject attr-dict";
}
