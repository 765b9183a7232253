// What an op does to memory, and what it orders. The passes ask through `effects_of` and `use_of`.

// Each operand that may be a ref or a tensor map is one of these, which fill in a C++ `Use`.
class Use<string text, Constraint type = Inlay_RefType, list<OpVariableDecorator> upstream = []>
    : Arg<type, "", upstream> { string fields = text; }
// The agent is `threads`, by the generic proxy, or `tma` or `wgmma`, by the async proxy. Give the
// `upstream` effects only if they are all that the op does, as CSE and DCE then trust them.
class Reads<string agent, Constraint type = Inlay_RefType, list<OpVariableDecorator> upstream = []>
    : Use<".agent = Agent::" # agent # ", .reads = true", type, upstream>;
// It `reads` if the op hands out the old value, and `combines` if the new one depends on it.
class Writes<string agent, string combines = "false", string reads = "false",
             Constraint type = Inlay_RefType, list<OpVariableDecorator> upstream = []>
    : Use<".agent = Agent::" # agent # ", .reads = " # reads # ", .writes = true, .combines = "
          # combines, type, upstream>;
def Syncs : Use<".syncs = true">;    // A barrier, a semaphore or an inbox.
def Views : Use<".is_view = true">;  // The result is a view of it.
def Names : Use<"">;                 // Nothing is accessed.
class Unordered<Constraint type> : Use<".is_opaque = true", type>;  // The op orders this itself.

// The rest go among the op's traits. `text` sets fields of the C++ `Effects`.
class Sets<string text> : TraitList<[]> { string statement = "effects." # text # ";\n"; }
// By each of the `warps` for itself, or by the `leader` thread for the whole warpgroup.
class Acquires<string who> : Sets<"acquires = Who::" # who>;
class Releases<string who> : Sets<"releases = Who::" # who>;
// Its accesses are asynchronous, and end with a `barrier`'s phase or a group: `copies` or `wgmma`.
class InFlight<string work> : Sets<"in_flight = Work::" # work>;
// One of those, a `semaphore` or the other `warps`. The newest `pending` groups may go on.
class WaitsFor<string work, string pending = "0">
    : Sets<"waits_for = Work::" # work # "; effects.pending = " # pending>;
class ReachesCluster<string condition> : Sets<"reaches_cluster = " # condition>;
