#include "inlay/tools/command/kernel_file.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <iterator>
#include <spawn.h>
#include <sstream>
#include <sys/wait.h>
#include <unistd.h>

#include "inlay/tools/command/files.h"

namespace inlay::command {
namespace {

namespace fs = std::filesystem;

using CommandLine = std::vector<std::string>;

bool is_executable(const char* path) { return access(path, X_OK) == 0; }

// $CXX is a program, or words such as "ccache g++ -g".
CommandLine host_compiler() {
  if (const char* chosen = std::getenv("CXX")) {
    if (is_executable(chosen)) return {chosen};
    std::istringstream text(chosen);
    CommandLine words(std::istream_iterator<std::string>(text), {});
    if (!words.empty()) return words;
  }
  return {is_executable(INLAY_HOST_COMPILER) ? INLAY_HOST_COMPILER : "c++"};
}

// Where they are installed, which a packager may have chosen, or else where a build has them.
fs::path include_folder() {
  const fs::path own_folder = fs::read_symlink("/proc/self/exe").parent_path();
  const fs::path installed = (own_folder / INLAY_BIN_TO_INCLUDE).lexically_normal();
  for (const fs::path& folder : {installed, own_folder.parent_path() / "include"}) {
    if (fs::exists(folder / "inlay/inlay.h")) return folder;
  }
  throw FileError(fmt::format("Inlay's headers are not in {}, beside the command's folder",
                              installed.string()));
}

bool succeeds(CommandLine command, bool is_quiet = false) {
  std::vector<char*> arguments;
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  // Standard output is the dump's, and Ctrl-C, which this process holds back, has to end the child.
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  if (is_quiet) posix_spawn_file_actions_addopen(&files, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_adddup2(&files, STDERR_FILENO, STDOUT_FILENO);
  sigset_t no_signals;
  sigemptyset(&no_signals);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &no_signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  pid_t child = 0;
  const int failure =
      posix_spawnp(&child, arguments[0], &files, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (failure != 0) {
    throw FileError(fmt::format("cannot run the C++ compiler {}: {}; set CXX to one", command[0],
                                std::strerror(failure)));
  }

  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) return false;
  }
  return WIFEXITED(status) && WEXITSTATUS(status) == 0;
}

// It knows C++, but not the part of C++20 that the DSL needs.
bool is_too_old(CommandLine compiler) {
  const TemporaryFolder folder;
  const fs::path source = folder.path() / "probe.cpp";
  OutputFile(source).write(
      "#if __cplusplus >= 202002L\n#include <version>\n#endif\n"
      "#ifdef __cpp_lib_source_location\n#error\n#endif\n");
  compiler.insert(compiler.end(), {"-std=c++2a", "-E", source, "-o", folder.path() / "probe.ii"});
  return succeeds(compiler, /*is_quiet=*/true);
}

// Nothing of Inlay's is linked: the loader binds the file to the libraries that this process has.
void build(const std::string& source, const fs::path& library) {
  const std::string headers = include_folder();
  const bool looks_like_option = source.starts_with('-') || source.starts_with('@');
  CommandLine command = host_compiler();
  command.insert(command.end(), {"-std=c++20", "-fPIC", "-shared", "-pipe", "-I", headers,
                                 "-fmacro-prefix-map=" + headers + "/=", "-o", library, "-x", "c++",
                                 looks_like_option ? "./" + source : source});
  if (succeeds(command)) return;
  if (is_too_old(host_compiler())) {
    throw FileError(
        fmt::format("the C++ compiler {} is too old for Inlay's headers, which need C++20's "
                    "std::source_location; set CXX to g++ 12 or clang++ 16, or later",
                    fmt::join(host_compiler(), " ")));
  }
  throw FileError(fmt::format("{} cannot build {}", command[0], source));
}

void check_exports(const std::vector<KernelDescription>& exports, const std::string& path) {
  if (exports.empty()) {
    throw FileError(fmt::format(
        "{} exports no kernel. For a function `Kernel my_kernel()`, add this line:\n"
        "  const inlay::Export exported({{.name = \"my_kernel\", .build = my_kernel}});",
        path));
  }
  for (const KernelDescription& kernel : exports) {
    if (kernel.name.empty()) throw FileError(fmt::format("an Export in {} has no .name", path));
    if (std::ranges::count(exports, kernel.name, &KernelDescription::name) > 1) {
      throw FileError(fmt::format("{} exports two kernels named {}", path, kernel.name));
    }
  }
}

}  // namespace

std::vector<KernelDescription> load_kernel_file(const std::string& path) {
  check_readable(path);
  const TemporaryFolder folder;
  const fs::path library = folder.path() / "kernel.so";
  build(path, library);
  // It stays loaded: the descriptions point into it.
  if (dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL) == nullptr) {
    throw FileError(fmt::format("{} builds, but cannot be loaded: {}", path, dlerror()));
  }
  std::vector<KernelDescription> exports = detail::take_exports();
  check_exports(exports, path);
  return exports;
}

std::string probe_host_compiler() {
  const TemporaryFolder folder;
  const fs::path source = folder.path() / "probe.cpp";
  // This header needs the newest parts of C++20 that Inlay uses, and is quicker than all of them.
  OutputFile(source).write("#include <inlay/dsl/value.h>\n");
  build(source, folder.path() / "probe.so");
  return fmt::format("{}, with the headers in {}", fmt::join(host_compiler(), " "),
                     include_folder().string());
}

}  // namespace inlay::command
