// The `inlay` command: its grammar, and how errors become exit statuses.
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <new>

#include <CLI/CLI.hpp>

#include "inlay/runtime/core/error.h"
#include "inlay/tools/command/commands.h"
#include "inlay/tools/command/files.h"
#include "inlay/tools/command/placement.h"

namespace inlay::command {
namespace {

constexpr int most_ranks = 16;
constexpr int most_sms = 1024;
constexpr int most_jobs = 1024;
constexpr int most_schedules = 100'000;
constexpr int most_launches = 1'000'000;

CLI::App* add_subcommand(CLI::App& app, const char* name, const char* description,
                         KernelChoice& choice) {
  CLI::App* command = app.add_subcommand(name, description);
  command->add_option("KERNEL", choice.kernel,
                      "A library kernel, FILE.cpp[:name], FILE.mlir or BUNDLE[:name]");
  command->add_option("PARAMETERS", choice.parameters, "name=value; `inlay list` shows them");
  command->add_option("--ranks", choice.ranks, "How many ranks run the kernel")
      ->check(CLI::Range(1, most_ranks));
  return command;
}

void add_options(CLI::App& command, CompileOptions& options) {
  const auto pick = [&options](const std::string& name) {
    options.watchdog = name == "off"  ? Watchdog::off
                       : name == "on" ? Watchdog::on
                                      : Watchdog::debug;
  };
  command
      .add_option_function<std::string>("--watchdog", pick,
                                        "on (the default): waits have a deadline, and indices are "
                                        "checked; debug: while loops have the deadline too")
      ->transform(CLI::IsMember({"off", "on", "debug"}, CLI::ignore_case));
  command.add_flag("--overlap-launches", options.overlap_launches,
                   "A launch may start its prologue before the one before it has ended");
}

void add_suite_option(CLI::App& command, std::optional<std::string>& suite) {
  command.add_option("--suite", suite,
                     "Other problems of matmul: random, random:SEED, 8bit or swiglu");
}

void add_device_option(CLI::App& command, std::string& device) {
  command.add_option("--device", device, "auto: a Hopper GPU, or else the emulator")
      ->transform(CLI::IsMember({"auto", "cuda", "emulator"}, CLI::ignore_case));
}

void add_sms_option(CLI::App& command, std::optional<int>& sms,
                    const char* help = "SMs for each rank") {
  command.add_option("--sms", sms, help)->check(CLI::Range(1, most_sms));
}

void add_options(CLI::App& command, DumpOptions& options) {
  command.get_option("KERNEL")->required();
  command.add_option("--emit", options.emit, "ir (the default), lowered, llvm, ptx or resources");
  add_sms_option(command, options.sms, "Take the defaults for this many SMs a rank");
  command.add_option("--after", options.after, "Show the MLIR after this pass")->type_name("PASS");
  command.add_option("-o,--output", options.output, "Write to this file")->type_name("FILE");
}

void add_launch_options(CLI::App& command, LaunchOptions& options, const char* seed_help) {
  command.get_option("KERNEL")->required();
  add_sms_option(command, options.sms);
  command.add_option("--launches", options.launches, "How often to launch")
      ->check(CLI::Range(1, most_launches));
  command.add_option("--seed", options.seed, seed_help)
      ->check(CLI::Range(int64_t{0}, int64_t{UINT32_MAX}));
  command.add_option("--in", options.inputs, "An input's whole array; others are random")
      ->type_name("NAME=FILE.npy")
      ->allow_extra_args(false);
}

void add_mesh_options(CLI::App& command, MeshOptions& options) {
  command.add_flag("--processes", options.processes, "Start a process for each rank");
  const auto pick = [&options](const std::string& name) {
    if (name != "auto")
      options.path = name == "mapped" ? CollectivePath::mapped : CollectivePath::transfers;
  };
  command
      .add_option_function<std::string>("--path", pick,
                                        "Of a collective matmul: the fused kernel on mapped peers, "
                                        "or transfers, which between processes are NCCL's")
      ->transform(CLI::IsMember({"auto", "mapped", "transfers"}, CLI::ignore_case));
  command
      .add_option("--deadline", options.deadline_seconds,
                  "How long a wait may take; by default 10 in a kernel (1 in tune), and 60 for "
                  "another rank")
      ->type_name("SECONDS");
}

void add_options(CLI::App& command, RunOptions& options) {
  add_device_option(command, options.device);
  add_launch_options(command, options, "Of the random data and the emulator's schedule");
  command.add_option("--out", options.outputs, "Where to write an output's whole array")
      ->type_name("NAME=FILE.npy")
      ->allow_extra_args(false);
  add_mesh_options(command, options);
}

void add_options(CLI::App& command, ScheduleOptions& options) {
  add_launch_options(command, options, "Of the first schedule");
  command
      .add_option("--schedules", options.schedules,
                  "How many seeds to try; by default 2 to 32, by the work")
      ->check(CLI::Range(1, most_schedules));
  command.add_flag("--json", options.json, "Print the report as a JSON object");
}

void add_options(CLI::App& command, BenchOptions& options) {
  command.add_flag("--json", options.json, "Print a JSON object a line");
  add_suite_option(command, options.suite);
  command.add_flag("--sustained", options.sustained, "Also time each side under a long load");
  add_mesh_options(command, options);
  command.footer(
      "A parameter may be a list, as in tile_k=32,64: every combination is timed.\n"
      "In the place of KERNEL, `compile`, `latency`, `launch` and `memory` measure the host's "
      "side.");
}

void add_options(CLI::App& command, TuneOptions& options) {
  command.get_option("KERNEL")->required();
  add_device_option(command, options.device);
  add_sms_option(command, options.sms);
  command.add_option("-j,--jobs", options.jobs, "Compile this many at once; by default one a core")
      ->check(CLI::Range(1, most_jobs));
  command.add_flag("--json", options.json, "Print a JSON object a line");
  add_suite_option(command, options.suite);
  command.add_flag("--dry-run", options.dry_run, "Do not keep the best configuration");
  add_mesh_options(command, options);
  command.footer("Lists, as in tile_k=32,64, make the space. Without any, it is the kernel's own.");
}

void add_options(CLI::App& command, ProfileOptions& options) {
  add_device_option(command, options.device);
  add_launch_options(command, options, "Of the random data and the emulator's schedule");
  command
      .add_option("-o,--output", options.output, "The trace, for Perfetto; trace.json by default")
      ->type_name("FILE");
  command.add_option("--picture", options.picture, "Also draw each rank's first block")
      ->type_name("FILE.svg");
  command.add_option("--spans", options.spans, "How many spans each warpgroup has room for");
}

void add_options(CLI::App& command, BundleOptions& options) {
  command.get_option("KERNEL")->required();
  command.add_option("-o,--output", options.output, "The bundle to write")
      ->type_name("FILE")
      ->required();
  command.add_flag("--ptx-only", options.ptx_only, "Leave out the binaries that ptxas would make");
  command.add_option("--gpu", options.gpu, "Take what was tuned on the GPU with this in its name");
  add_sms_option(command, options.sms,
                 "Take what was tuned for this many SMs a rank; with --untuned, the defaults");
  command.footer(
      "More kernels may follow, each with its parameters. A list, as in n=4096,8192,\n"
      "gives a kernel for each value.");
}

ExitStatus parse_and_execute(int argc, char** argv) {
  CLI::App app("Inspect, run, check and time Hopper kernels written with Inlay", "inlay");
  app.set_version_flag("--version", "inlay " INLAY_VERSION);
  app.require_subcommand(0, 1);

  KernelChoice choice;
  std::map<const CLI::App*, std::function<ExitStatus()>> actions;
  const auto add = [&]<typename Options>(
                       const char* name, const char* description,
                       ExitStatus (*action)(const KernelChoice&, const Options&)) {
    CLI::App* command = add_subcommand(app, name, description, choice);
    const auto options = std::make_shared<Options>();
    if constexpr (std::derived_from<Options, MeshOptions>)
      options->command_line = {argv, argv + argc};
    add_options(*command, *options);
    add_options(*command, choice.compiling);
    actions[command] = [&choice, action, options] { return action(choice, *options); };
    return command;
  };
  CLI::App* listing = add_subcommand(app, "list", "Show operands, parameters and defaults", choice);
  actions[listing] = [&] { return list(choice); };
  add("dump", "Show a kernel's IR, PTX or resources", dump);
  CLI::App* running = add("run", "Run a kernel and check its result", run);
  add("check", "Find races, deadlocks and misuse, on the emulator", check);
  CLI::App* timing =
      add("bench",
          "Time a kernel beside its baseline, or one of: experts, compile, latency, launch, memory",
          bench);
  CLI::App* tuning = add("tune", "Find and keep the fastest configuration", tune);
  CLI::App* profiling = add("profile", "Trace a kernel's named scopes", profile);
  CLI::App* bundling = add("bundle", "Compile kernels into one file", bundle);
  actions[app.add_subcommand("doctor", "Show what this machine has and lacks")] = doctor;
  for (CLI::App* command : {running, timing, tuning, profiling, bundling}) {
    command->add_option("--tuning-file", choice.tuning_file, "Where tuned configurations are kept")
        ->type_name("FILE");
    if (command != tuning) command->add_flag("--untuned", choice.untuned, "Ignore the tuning file");
  }

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? ExitStatus::fine : ExitStatus::bad_input;
  }
  // Only `tune` makes the file, and only rank 0 opens it.
  if (choice.tuning_file && !choice.untuned && !tuning->parsed() && is_first_process())
    check_readable(*choice.tuning_file);
  if (!app.get_subcommands().empty()) return actions.at(app.get_subcommands().front())();
  std::fputs(app.help().c_str(), stderr);
  return ExitStatus::bad_input;
}

ExitStatus fail(ExitStatus status, const char* message) {
  std::fflush(stdout);
  // The ranks' processes share their standard error.
  const char* rank = std::getenv("INLAY_RANK");
  std::fprintf(stderr, "inlay%s%s: %s\n", rank ? ", rank " : "", rank ? rank : "", message);
  return status;
}

ExitStatus execute(int argc, char** argv) {
  try {
    const ExitStatus status = parse_and_execute(argc, argv);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      throw FileError(std::string("cannot write to standard output: ") + std::strerror(errno));
    }
    return status;
  } catch (const DeviceFault& fault) {
    return fail(ExitStatus::wrong, fault.what());
  } catch (const InternalError& bug) {
    return fail(ExitStatus::wrong, bug.what());
  } catch (const std::bad_alloc&) {
    return fail(ExitStatus::bad_input, "the host is out of memory; give smaller sizes");
  } catch (const std::exception& error) {
    return fail(ExitStatus::bad_input, error.what());
  } catch (...) {
    return fail(ExitStatus::bad_input, "the kernel file threw something that is not an exception");
  }
}

}  // namespace
}  // namespace inlay::command

int main(int argc, char** argv) {
  // A write past the file size limit then fails like any other, and its draft is removed.
  std::signal(SIGXFSZ, SIG_IGN);
  // Ranks that share a GPU need a hardware queue each, and by default the driver makes only eight.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", /*replace=*/0);
  return static_cast<int>(inlay::command::execute(argc, argv));
}
