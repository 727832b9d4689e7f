// Spends its time in templates and members that are inlined into one another.

#include <algorithm>
#include <cstdio>
#include <map>
#include <vector>

namespace work {

template <typename T> struct Shuffler {
    T state;
    T next() { return state = state * 6364136223846793005u + 1442695040888963407u; }
};

__attribute__((noinline)) unsigned long run(int rounds) {
    Shuffler<unsigned long> random{1};
    std::map<unsigned long, int> counts;
    std::vector<unsigned long> values(20000);
    for (int round = 0; round < rounds; round++) {
        std::generate(values.begin(), values.end(), [&] { return random.next() >> 54; });
        std::sort(values.begin(), values.end());
        for (auto value : values)
            counts[value]++;
    }
    return counts.size();
}

} // namespace work

int main() { std::printf("%lu\n", work::run(200)); }
