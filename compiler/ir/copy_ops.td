// Asynchronous copies between global and shared memory, and the TMA transfers that they become.

defvar Inlay_Reduces = "getUpdate().has_value()";

def Inlay_CopyInOp : Inlay_Op<"copy_in", [InFlight<"barrier">, ReachesCluster<"getMulticast()">]> {
  let summary = "Starts a copy from global to shared memory";
  let description = [{
    It is one arrival on the barrier, which completes when the data has landed. A `raw` copy only
    delivers its bytes, and leaves the arrival to `inlay.expect`. With `multicast` every block of
    the cluster runs the same copy, and each fetches a share for all.
  }];
  let arguments = (ins Reads<"tma">:$source, Writes<"tma">:$target, Syncs:$barrier,
                       UnitAttr:$multicast, UnitAttr:$raw, Inlay_Cache:$cache);
  let assemblyFormat = [{
    $source `,` $target `,` $barrier (`cache` $cache^)? attr-dict `:`
    qualified(type($source)) `,` qualified(type($target)) `,` qualified(type($barrier))
  }];
}

def Inlay_GatherInOp : Inlay_Op<"gather_in", [InFlight<"barrier">]> {
  let summary = "Starts a copy of picked elements, or of all, in which each thread fetches its own";
  let description = [{
    It picks as `inlay.gather` does. The barrier's phase stays open until the data has landed, and
    unless the copy is `raw` it is also one arrival. After `narrow-picks`, the indices of a matrix's
    rows may have one column.
  }];
  let arguments = (ins Reads<"threads">:$source, Writes<"threads">:$target, Syncs:$barrier,
                       Variadic<Inlay_Tile>:$indices, UnitAttr:$raw);
  let extraClassDeclaration = [{
    /// How the rows are copied, if their indices have one column and they have more.
    std::optional<layout::RowGather> row_gather();
  }];
  let assemblyFormat = [{
    $source `[` ($indices^ `:` type($indices))? `]` `,` $target `,` $barrier attr-dict `:`
    qualified(type($source)) `,` qualified(type($target)) `,` qualified(type($barrier))
  }];
}

def Inlay_FetchOp : Inlay_Op<"fetch"> {
  let summary = "Copies picked elements, or all, from global to shared memory, and waits for them";
  let description = [{
    If nothing else writes the target, and only the rest of this block reads it, the compiler may
    give it several buffers and fetch ahead.
  }];
  let arguments = (ins Reads<"threads">:$source, Writes<"threads">:$target,
                       Variadic<Inlay_Tile>:$indices, Inlay_Cache:$cache);
  let assemblyFormat = [{
    $source `[` ($indices^ `:` type($indices))? `]` `,` $target (`cache` $cache^)? attr-dict `:`
    qualified(type($source)) `,` qualified(type($target))
  }];
}

def Inlay_CopyOutOp : Inlay_Op<"copy_out", [InFlight<"copies">]> {
  let summary = "Starts a copy from shared to global memory, as one group";
  let description = [{
    With an `update` it is a reduce-store, which combines each element with the target's, atomically
    within one GPU. Integers are signed unless the target's operand is unsigned.
  }];
  let arguments = (ins Reads<"tma">:$source, Writes<"tma", combines = Inlay_Reduces>:$target,
                       OptionalAttr<Inlay_Update>:$update, Inlay_Cache:$cache);
  let assemblyFormat = [{
    $source `,` $target (`by` $update^)? (`cache` $cache^)? attr-dict `:`
    qualified(type($source)) `,` qualified(type($target))
  }];
}

def Inlay_CopyOutCommitOp : Inlay_Op<"copy_out_commit"> {
  let summary = "Closes a group. `inlay.copy_out` closes its own, so after one this group is empty";
}

def Inlay_CopyOutWaitOp : Inlay_Op<"copy_out_wait", [WaitsFor<"copies", "getPending()">,
                                                     Sets<"reads_only = getReadsOnly()">]> {
  let summary = "Waits for all but the newest `pending` groups to finish, or only to have read";
  let arguments = (ins I64Attr:$pending, UnitAttr:$reads_only);
}

def Inlay_ThreadCopyOp : Inlay_Op<"thread_copy", [Derived]> {
  let summary = "Copies by ordinary loads and stores";
  let arguments = (ins Reads<"threads">:$source,
                       Writes<"threads", combines = Inlay_Reduces>:$target,
                       OptionalAttr<Inlay_Update>:$update);
  let assemblyFormat = [{
    $source `,` $target (`by` $update^)? attr-dict `:`
    qualified(type($source)) `,` qualified(type($target))
  }];
}

def Inlay_ThreadReduceOp : Inlay_Op<"thread_reduce", [Derived]> {
  let summary = "Does to a whole view, by the threads' atomics, what a reduce-store would";
  let arguments = (ins Inlay_Data:$value, Writes<"threads", combines = "true">:$ref,
                       Inlay_Update:$update);
  let assemblyFormat = [{
    $value `,` $ref `by` $update attr-dict `:` type($value) `,` qualified(type($ref))
  }];
}

def Inlay_TensorMapType : TypeDef<Inlay_Dialect, "TensorMap"> {
  let mnemonic = "tensor_map";
  let summary = "a tensor map";
}

def Inlay_TensorMapOp : Inlay_Op<"tensor_map", [Declaration, Derived, AttrSizedOperandSegments]> {
  let summary = "A TMA descriptor that the host encodes; dimensions go innermost first";
  let arguments = (ins Names:$tensor, I64:$base_offset, Variadic<I64>:$sizes,
                       Variadic<I64>:$byte_strides, DenseI64ArrayAttr:$box, I64Attr:$swizzle,
                       UnitAttr:$of_every_rank);
  let results = (outs Inlay_TensorMapType:$result);
  let assemblyFormat = [{
    $tensor `offset` $base_offset `sizes` `[` $sizes `]` `strides` `[` $byte_strides `]` `box` $box
    `swizzle` $swizzle attr-dict `:` qualified(type($tensor))
  }];
}

def Inlay_TmaLoadOp : Inlay_Op<"tma_load", [Derived, AttrSizedOperandSegments, InFlight<"barrier">,
                                            ReachesCluster<"getMulticast()">]> {
  let summary = "Fetches one box to where `target` starts";
  let description = [{
    With `warp`, that warp issues it. Such boxes come in rounds, which count up from warp 0.
  }];
  let arguments = (ins Reads<"tma", Inlay_TensorMapType>:$map, Variadic<I32>:$coordinates,
                       Optional<I64>:$rank, Writes<"tma">:$target, Syncs:$barrier,
                       UnitAttr:$multicast, Inlay_Cache:$cache, OptionalAttr<I64Attr>:$warp);
  let assemblyFormat = [{
    $map `[` $coordinates `]` (`on` $rank^)? `,` $target `,` $barrier (`cache` $cache^)?
    attr-dict `:` qualified(type($target)) `,` qualified(type($barrier))
  }];
}

def Inlay_TmaStoreOp : Inlay_Op<"tma_store", [Derived, AttrSizedOperandSegments,
                                              InFlight<"copies">]> {
  let summary = "Sends one box from where `source` starts, unless a coordinate is negative";
  let arguments = (ins Reads<"tma">:$source,
                       Writes<"tma", combines = Inlay_Reduces, type = Inlay_TensorMapType>:$map,
                       Variadic<I32>:$coordinates, Optional<I64>:$rank,
                       OptionalAttr<Inlay_Update>:$update, Inlay_Cache:$cache);
  let assemblyFormat = [{
    $source `,` $map `[` $coordinates `]` (`on` $rank^)? (`by` $update^)? (`cache` $cache^)?
    attr-dict `:` qualified(type($source))
  }];
}
