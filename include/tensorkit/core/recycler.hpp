#pragma once

// An allocator for the small blocks that an expression's stages take. Each thread keeps some of those that it frees, so
// a loop that builds and evaluates the same expression does not touch the heap after its first turn.

#include <cstddef>
#include <new>
#include <utility>

namespace tensorkit::detail {

class Recycler {
 public:
  [[gnu::noinline]] static void* allocate(std::size_t bytes) {
    const std::size_t size = granules(bytes);
    Stock& stock = stock_of_this_thread();
    if (size >= size_count || !stock.blocks[size]) return ::operator new(size * granule);
    stock.granules -= size;
    return std::exchange(stock.blocks[size], stock.blocks[size]->next);
  }

  /// Any thread may free a block.
  [[gnu::noinline]] static void free(void* block, std::size_t bytes) noexcept {
    const std::size_t size = granules(bytes);
    Stock& stock = stock_of_this_thread();
    if (size >= size_count || stock.granules + size > max_bytes / granule) return ::operator delete(block);
    [[maybe_unused]] thread_local const Reaper reaper;
    stock.granules += size;
    stock.blocks[size] = new (block) Block{stock.blocks[size]};
  }

 private:
  static constexpr std::size_t granule = 64;
  static constexpr std::size_t size_count = 96;
#if defined(__SANITIZE_ADDRESS__)
  static constexpr std::size_t max_bytes = 0;  // A block that is kept would hide a use after free.
#else
  static constexpr std::size_t max_bytes = std::size_t{256} << 10;
#endif

  struct Block {
    Block* next;
  };

  /// A list of free blocks for each size. It has no destructor, and so still serves those of static objects.
  struct Stock {
    Block* blocks[size_count];
    std::size_t granules;
  };

  /// Empties the stock when its thread ends, and marks it as full so that it takes no more.
  struct Reaper {
    ~Reaper() {
      Stock& stock = stock_of_this_thread();
      for (Block*& list : stock.blocks) {
        while (list) ::operator delete(std::exchange(list, list->next));
      }
      stock.granules = max_bytes / granule;
    }
  };

  static std::size_t granules(std::size_t bytes) { return bytes / granule + 1; }

  static Stock& stock_of_this_thread() {
    thread_local Stock stock{};
    return stock;
  }
};

template <class T>
struct Recycling {
  using value_type = T;

  Recycling() = default;
  template <class U>
  Recycling(const Recycling<U>& /*other*/) {}

  static T* allocate(std::size_t count) { return static_cast<T*>(Recycler::allocate(count * sizeof(T))); }
  static void deallocate(T* block, std::size_t count) noexcept { Recycler::free(block, count * sizeof(T)); }

  bool operator==(const Recycling&) const = default;
};

}  // namespace tensorkit::detail
