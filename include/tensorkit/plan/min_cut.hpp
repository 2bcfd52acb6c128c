#pragma once

// The minimum cut of a small flow network, by the Edmonds-Karp algorithm.

#include <cstdint>

#include <tensorkit/core/inline_vector.hpp>
#include <tensorkit/core/shape.hpp>

namespace tensorkit::detail {

class MinCut {
 public:
  static constexpr int source = 0;
  static constexpr int sink = 1;
  static constexpr std::int64_t unbounded = std::int64_t{1} << 50;

  int add_vertex() { return last_edge_.push_back(no_edge); }

  /// The cut pays `capacity` if `from` is on the source's side and `to` is not.
  [[gnu::cold]] void add_edge(int from, int to, std::int64_t capacity) {
    last_edge_[from] = edges_.push_back({to, last_edge_[from], capacity});
    last_edge_[to] = edges_.push_back({from, last_edge_[to], 0});
  }

  [[gnu::cold]] void solve() {
    while (find_path()) {
      std::int64_t flow = unbounded;
      for (int v = sink; v != source; v = edges_[reached_by_[v] ^ 1].to) flow = min(flow, edges_[reached_by_[v]].room);
      for (int v = sink; v != source; v = edges_[reached_by_[v] ^ 1].to) {
        edges_[reached_by_[v]].room -= flow;
        edges_[reached_by_[v] ^ 1].room += flow;
      }
    }
  }

  /// Valid after `solve`.
  bool is_with_source(int vertex) const { return reached_by_[vertex] != no_edge; }

 private:
  static constexpr int no_edge = -1;

  /// Edges come in pairs, so that `e ^ 1` is the reverse of `e`. `previous` leaves the same vertex.
  struct Edge {
    int to;
    int previous;
    std::int64_t room;
  };

  /// Searches breadth first along the edges that have room, and returns whether that reached the sink.
  [[gnu::cold]] bool find_path() {
    reached_by_.assign(last_edge_.size(), no_edge);
    reached_by_[source] = 0;
    InlineVector<int, 64> queue(1, source);
    for (int head = 0; head < queue.size() && reached_by_[sink] == no_edge; ++head) {
      for (int e = last_edge_[queue[head]]; e != no_edge; e = edges_[e].previous) {
        if (edges_[e].room == 0 || reached_by_[edges_[e].to] != no_edge) continue;
        reached_by_[edges_[e].to] = e;
        queue.push_back(edges_[e].to);
      }
    }
    return reached_by_[sink] != no_edge;
  }

  InlineVector<Edge, 64> edges_;
  InlineVector<int, 64> last_edge_{2, no_edge};
  InlineVector<int, 64> reached_by_;
};

}  // namespace tensorkit::detail
