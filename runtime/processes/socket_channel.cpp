// Each rank listens, connects to the ranks below it, and says who it is. No rank relays, so each
// sees for itself who is missing.
#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <fstream>
#include <poll.h>
#include <span>
#include <sys/socket.h>
#include <sys/un.h>
#include <thread>

#include "inlay/runtime/fingerprint.h"
#include "inlay/runtime/processes/channel.h"

namespace inlay::detail {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds retry_interval{2};
constexpr int socket_flags = SOCK_NONBLOCK | SOCK_CLOEXEC;

[[noreturn]] void fail(std::string_view action) {
  throw PeerError(fmt::format("cannot {}: {}", action, std::strerror(errno)));
}

[[noreturn]] void give_up(const Membership& self, const std::vector<int>& late, const char* verb) {
  throw PeerError(fmt::format("rank{} {} of {} did not {} within {:g} s",
                              late.size() > 1 ? "s" : "", fmt::join(late, ", "), self.size, verb,
                              std::chrono::duration<double>(self.deadline).count()));
}

FileDescriptor create_socket() {
  FileDescriptor created(socket(AF_UNIX, SOCK_STREAM | socket_flags, 0));
  if (!created) fail("create a socket");
  return created;
}

// A socket without a path has no permissions, so each end checks the other's user.
bool is_own_user(const FileDescriptor& connection) {
  ucred peer{};
  socklen_t length = sizeof peer;
  return getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
         peer.uid == geteuid();
}

class Rendezvous {
 public:
  Rendezvous(const std::string& name, const Membership& self)
      : name_(digest(name)), self_(self), listener_(create_socket()), peers_(self.size) {
    if (at_address(bind, listener_, self.rank) != 0) {
      if (errno != EADDRINUSE) fail("bind a socket");
      throw PeerError(fmt::format("another process is joining the mesh as rank {}", self.rank));
    }
    if (listen(listener_.get(), SOMAXCONN) != 0) fail("listen on a socket");
  }

  std::vector<FileDescriptor> meet() && {
    for (const auto end = Clock::now() + self_.deadline;;) {
      accept_callers();
      std::vector<int> missing;
      for (int rank = 0; rank < self_.size; ++rank) {
        if (rank < self_.rank && !peers_[rank]) call(rank);
        if (rank != self_.rank && !peers_[rank]) missing.push_back(rank);
      }
      if (missing.empty()) return std::move(peers_);
      if (Clock::now() >= end) give_up(self_, missing, "join");
      std::this_thread::sleep_for(retry_interval);
    }
  }

 private:
  struct Greeting {
    int rank;
    int size;
  };

  int at_address(int (*use)(int, const sockaddr*, socklen_t), const FileDescriptor& socket,
                 int rank) const {
    sockaddr_un address{.sun_family = AF_UNIX};
    const char* end =
        fmt::format_to(&address.sun_path[1], "inlay-{}-{}-{}", geteuid(), name_, rank);
    return use(socket.get(), reinterpret_cast<const sockaddr*>(&address),
               static_cast<socklen_t>(end - reinterpret_cast<const char*>(&address)));
  }

  void call(int rank) {
    FileDescriptor connection = create_socket();
    if (at_address(connect, connection, rank) != 0) return;
    if (!is_own_user(connection)) {
      throw PeerError(fmt::format("a process of another user has taken rank {}'s place", rank));
    }
    const Greeting greeting{self_.rank, self_.size};
    if (send(connection.get(), &greeting, sizeof greeting, MSG_NOSIGNAL) > 0) {
      peers_[rank] = std::move(connection);
    }
  }

  void accept_callers() {
    while (FileDescriptor caller{accept4(listener_.get(), nullptr, nullptr, socket_flags)}) {
      if (is_own_user(caller)) callers_.push_back(std::move(caller));
    }
    for (FileDescriptor& caller : callers_) {
      Greeting greeting{};
      if (!caller || recv(caller.get(), &greeting, sizeof greeting, 0) != sizeof greeting) continue;
      if (greeting.size != self_.size || greeting.rank <= self_.rank ||
          greeting.rank >= self_.size) {
        throw ArgumentError(
            fmt::format("the ranks disagree: rank {} joins a mesh of {}, but rank {} one of {}",
                        self_.rank, self_.size, greeting.rank, greeting.size));
      }
      peers_[greeting.rank] = std::move(caller);
    }
  }

  std::string name_;
  Membership self_;
  FileDescriptor listener_;
  std::vector<FileDescriptor> callers_;  // Until they have said who they are.
  std::vector<FileDescriptor> peers_;
};

/// A stretch of bytes, with room for a file, as `sendmsg` and `recvmsg` take it.
struct Packet {
  explicit Packet(std::span<const char> bytes)
      : data{const_cast<char*>(bytes.data()), bytes.size()} {}

  iovec data;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
};

/// One message each way. On the wire, its length comes first, and its file with that.
class Conversation {
 public:
  Conversation(int socket, const Message& own) : socket_(socket), own_(&own) {}

  bool is_over() const { return events() == 0; }
  pollfd wish() const { return {is_over() ? -1 : socket_, events(), 0}; }
  Message take() { return std::move(heard_); }

  /// Returns false if the peer has ended without its message.
  bool proceed() {
    while (is_speaking() && speak()) {
    }
    while (is_listening()) {
      const ssize_t count = listen();
      if (count <= 0) return count < 0 && is_transient();
    }
    return true;
  }

 private:
  static constexpr size_t prefix = sizeof(uint64_t);

  static bool is_transient() { return errno == EAGAIN || errno == EINTR; }
  static std::span<const char> rest(const uint64_t& length, const std::string& bytes, size_t done) {
    if (done >= prefix) return std::span(bytes).subspan(done - prefix);
    return std::span(reinterpret_cast<const char*>(&length), prefix).subspan(done);
  }

  bool is_speaking() const { return sent_ < prefix + own_->bytes.size(); }
  bool is_listening() const { return received_ < prefix + heard_.bytes.size(); }
  short events() const {
    return static_cast<short>((is_speaking() ? POLLOUT : 0) | (is_listening() ? POLLIN : 0));
  }

  bool speak() {
    const uint64_t length = own_->bytes.size();
    Packet packet(rest(length, own_->bytes, sent_));
    if (const int file = own_->file.get(); sent_ == 0 && file >= 0) {
      cmsghdr* rights = CMSG_FIRSTHDR(&packet.header);
      *rights = {CMSG_LEN(sizeof file), SOL_SOCKET, SCM_RIGHTS};
      std::memcpy(CMSG_DATA(rights), &file, sizeof file);
    } else {
      packet.header.msg_controllen = 0;
    }
    const ssize_t count = sendmsg(socket_, &packet.header, MSG_NOSIGNAL);
    if (count >= 0) sent_ += count;
    // A peer that has spoken and left is not to blame for this exchange.
    if (count < 0 && (errno == EPIPE || errno == ECONNRESET)) sent_ = SIZE_MAX;
    if (count < 0 && is_speaking() && !is_transient()) fail("send to another rank");
    return count > 0;
  }

  ssize_t listen() {
    Packet packet(rest(heard_length_, heard_.bytes, received_));
    const ssize_t count = recvmsg(socket_, &packet.header, MSG_CMSG_CLOEXEC);
    if (count <= 0) return count;
    if (const cmsghdr* rights = CMSG_FIRSTHDR(&packet.header)) {
      int file = -1;
      std::memcpy(&file, CMSG_DATA(rights), sizeof file);
      heard_.file = FileDescriptor(file);
    }
    received_ += count;
    if (received_ == prefix) heard_.bytes.resize(heard_length_);
    return count;
  }

  int socket_;
  const Message* own_;
  size_t sent_ = 0;
  size_t received_ = 0;
  uint64_t heard_length_ = 0;
  Message heard_;
};

class LocalChannel final : public Channel {
 public:
  LocalChannel(const std::string& name, const Membership& self)
      : self_(self), peers_(Rendezvous(name, self).meet()) {}

  std::vector<Message> exchange(Message own) override {
    std::vector<Conversation> conversations;
    conversations.reserve(peers_.size());
    for (const FileDescriptor& peer : peers_) conversations.emplace_back(peer.get(), own);
    for (const auto end = Clock::now() + self_.deadline; proceed(conversations, end);) {
    }
    std::vector<Message> messages;
    messages.reserve(peers_.size());
    for (Conversation& conversation : conversations) messages.push_back(conversation.take());
    messages[self_.rank] = std::move(own);
    return messages;
  }

 private:
  /// Returns whether there is more to do, once it can be done.
  bool proceed(std::vector<Conversation>& conversations, Clock::time_point end) const {
    std::vector<int> ended;
    std::vector<int> late;
    std::vector<pollfd> wishes;
    for (int rank = 0; rank < self_.size; ++rank) {
      if (rank == self_.rank) continue;
      if (!conversations[rank].proceed()) ended.push_back(rank);
      if (!conversations[rank].is_over()) late.push_back(rank);
      wishes.push_back(conversations[rank].wish());
    }
    if (!ended.empty()) {
      throw PeerError(fmt::format("rank{} {} of {} left the mesh while the others still need it",
                                  ended.size() > 1 ? "s" : "", fmt::join(ended, ", "), self_.size));
    }
    if (late.empty()) return false;
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(end - Clock::now()).count();
    if (left <= 0) give_up(self_, late, "answer");
    poll(wishes.data(), wishes.size(), static_cast<int>(std::min<int64_t>(left, INT32_MAX)));
    return true;
  }

  Membership self_;
  std::vector<FileDescriptor> peers_;
};

}  // namespace

std::unique_ptr<Channel> open_local_channel(const std::string& name, const Membership& self) {
  return std::make_unique<LocalChannel>(name, self);
}

std::string local_channel_domain() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  std::error_code unknown;
  return digest(fmt::format("{} {} {} {}", boot, host.data(), geteuid(),
                            std::filesystem::read_symlink("/proc/self/ns/net", unknown).string()));
}

}  // namespace inlay::detail
