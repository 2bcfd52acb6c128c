#pragma once

#include <csignal>
#include <cstdio>
#include <functional>

#include <sys/wait.h>
#include <unistd.h>

namespace testing {

/// Runs `check` in a child process. Gives 0 if it held, the signal that ended the child, which is SIGALRM if it hung,
/// or else -1.
inline int status_of_child(const std::function<bool()>& check) {
  std::fflush(stdout);
  const pid_t child = fork();
  if (child == 0) {
    std::signal(SIGTERM, SIG_DFL);  // Catch2 would report it
    alarm(60);
    try {
      _exit(check() ? 0 : 1);
    } catch (...) {
      _exit(1);
    }
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) != child) return -1;
  return WIFSIGNALED(status) ? WTERMSIG(status) : -WEXITSTATUS(status);
}

}  // namespace testing
