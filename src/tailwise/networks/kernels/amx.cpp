// ResNet-32's stride-1 convolutions on Intel's AMX tiles, with the BatchNorm, shortcut and ReLU before each folded in.
// Maps are bf16 and channels-last, of 16x32x32, 32x16x16 or 64x8x8. Weights are float32 and channels-last.
#include <immintrin.h>
#include <omp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdint>

typedef uint16_t bf16;
typedef __m512 vec;
typedef __m512i packed;  // 32 bf16 values
#define INLINE static inline __attribute__((always_inline))
#define LAMBDA __attribute__((always_inline))
#define EACH(i, n) _Pragma("GCC unroll 18") for (int i = 0; i < n; i++)
#define FENCE asm volatile("" ::: "memory")  // the tile intrinsics do not tell the compiler what they touch

struct Two {  // 32 neighbouring values
  vec lo, hi;
  Two operator+(Two o) const { return {lo + o.lo, hi + o.hi}; }
  Two operator*(Two o) const { return {lo * o.lo, hi * o.hi}; }
};
INLINE vec widened(const bf16* p) { return (vec)_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256((__m256i*)p)), 16); }
INLINE Two load(const bf16* p) { return {widened(p), widened(p + 16)}; }
INLINE Two load(const float* p) { return {_mm512_loadu_ps(p), _mm512_loadu_ps(p + 16)}; }
INLINE packed pack(Two x) { return (packed)_mm512_cvtne2ps_pbh(x.hi, x.lo); }
INLINE void store(bf16* p, packed x) { _mm512_storeu_si512(p, x); }
INLINE Two above(Two x, vec floor) { return {_mm512_max_ps(floor, x.lo), _mm512_max_ps(floor, x.hi)}; }

INLINE void transpose(packed* rows) {  // 16 by 16 pairs, in place
  packed a[16], b[16];
  EACH(i, 8) a[2 * i] = _mm512_unpacklo_epi32(rows[2 * i], rows[2 * i + 1]), a[2 * i + 1] = _mm512_unpackhi_epi32(rows[2 * i], rows[2 * i + 1]);
  EACH(i, 4) EACH(j, 2) {
    b[4 * i + 2 * j] = _mm512_unpacklo_epi64(a[4 * i + j], a[4 * i + j + 2]);
    b[4 * i + 2 * j + 1] = _mm512_unpackhi_epi64(a[4 * i + j], a[4 * i + j + 2]);
  }
  EACH(i, 2) EACH(j, 4) {
    a[8 * i + j] = _mm512_shuffle_i32x4(b[8 * i + j], b[8 * i + j + 4], 0x88);
    a[8 * i + j + 4] = _mm512_shuffle_i32x4(b[8 * i + j], b[8 * i + j + 4], 0xdd);
  }
  EACH(j, 8) rows[j] = _mm512_shuffle_i32x4(a[j], a[j + 8], 0x88), rows[j + 8] = _mm512_shuffle_i32x4(a[j], a[j + 8], 0xdd);
}

struct Tiles {  // eight tiles of 16 rows and 64 bytes, for as long as this lives
  Tiles() {
    alignas(64) uint8_t shape[64] = {1};
    EACH(i, 8) shape[16 + 2 * i] = 64, shape[48 + i] = 16;
    FENCE;
    _tile_loadconfig(shape);
  }
  ~Tiles() { _tile_release(); }
};

// Fetches the next images into the cache while the products keep the core busy.
struct Ahead {
  const bf16* maps[6];
  int count = 0, at = 0, end = 0;
  void add(const bf16* map, long offset) {
    if (map) maps[count++] = map + offset;
  }
  template <int LINES>
  inline void step() {
    if (at >= end) return;
    for (int i = 0; i < count; i++) EACH(j, LINES) __builtin_prefetch(maps[i] + at + 32 * j, 0, 2);
    at += 32 * LINES;
  }
};

struct Pointer {  // of whichever type its place needs
  void* address;
  template <class T>
  operator T*() const { return (T*)address; }
};

struct Norm {  // Each row has a value for each of 32 or 64 neighbours in a map.
  float scale[64], shift[64], mean[64], inverse[64], mix[3][64];
};

template <int C>
struct Layer {
  // A tile's row is 32 neighbouring values: two pixels, one, or half of one. UNIT images share a tile.
  static constexpr int H = 512 / C, MAP = H * H * C, WIDE = std::max(C, 32), UNIT = WIDE / 32;
  static constexpr int ROW = (H + 2) * UNIT * C, PADDED = (H + 2) * ROW, DEPTH = C == 16 ? 6 : 9 * UNIT;
  // The weights' gradient sums over pixels of GROUP images at a time, whose values are paired.
  static constexpr int PAIRS = C == 64 ? 4 : 1, GROUP = 2 * PAIRS, LINE = (H + 2) * PAIRS;

  typedef packed Filters[UNIT][DEPTH][2][16];
  struct Scratch {
    alignas(64) bf16 padded[GROUP / UNIT * PADDED];
    Filters filters[10];
    alignas(64) float block[2][32][32];
    packed inputs[C / 16][(H + 2) * LINE], gradients[C / 16][H * H * PAIRS];
  };
  static inline thread_local Scratch s;

  INLINE bf16* padded(int image, int h, int at) {  // `at` counts values along row h
    return s.padded + image / UNIT * PADDED + (h + 1) * ROW + (UNIT == 1 ? C + at : ((at / C + 1) * 2 + image % 2) * C + at % C);
  }

  struct Sums {  // of two quantities, by channel
    double total[2][WIDE] = {};
    void add(int c, Two first, Two second) {
      EACH(i, 16) {
        total[0][c + i] += first.lo[i], total[0][c + 16 + i] += first.hi[i];
        total[1][c + i] += second.lo[i], total[1][c + 16 + i] += second.hi[i];
      }
    }
    void operator+=(const Sums& other) {
      EACH(i, 2) for (int c = 0; c < WIDE; c++) total[i][c] += other.total[i][c];
    }
    double of(int which, int c) const { return total[which][c] + (C == 16 ? total[which][c + 16] : 0); }
  };

  // The total of what f(first image, end, sums) adds in each thread. They share the n images in runs of GROUP.
  template <class F>
  static Sums shared(int n, F f) {
    Sums total;
#pragma omp parallel
    {
      Tiles tiles;
      Sums own;
      auto edge = [=](int thread) { return std::min(n, (n + GROUP - 1) / GROUP * thread / omp_get_num_threads() * GROUP); };
      f(edge(omp_get_thread_num()), edge(omp_get_thread_num() + 1), own);
#pragma omp critical
      total += own;
    }
    return total;
  }

  // `reverse` gives the filters that carry a gradient back.
  static void prepare(const float* w, bool reverse, Filters& filters = s.filters[0]) {
    alignas(64) float flat[9 * C * C];
    if (reverse) {
      for (int i = 0; i < C; i++)
        for (int tap = 0; tap < 9; tap++)
          for (int o = 0; o < C; o++) flat[(i * 9 + tap) * C + o] = w[(o * 9 + 8 - tap) * C + i];
      w = flat;
    }
    for (int tile = 0; tile < WIDE / 16; tile++)
      for (int k = 0; k < DEPTH; k++) {
        packed* rows = filters[tile / 2][k][tile % 2];
        for (int o = 0; o < 16; o++) {
          auto tap = [&](int x) { return x < 0 || x > 2 ? vec{} : _mm512_loadu_ps(w + (o * 9 + k / 2 * 3 + x) * C); };
          int x = k % 2 * 2 - tile;
          rows[o] = pack(C == 16 ? Two{tap(x), tap(x + 1)} : load(w + (16 * tile + o) * 9 * C + 32 * k));
        }
        transpose(rows);
      }
  }

  // Convolve the `count` padded images from `first`, and hand f(place from that image on, channel, values, two sums) each row.
  template <class F>
  INLINE void convolve(int first, int count, Ahead& ahead, Sums* sums, F f, const Filters& filters = s.filters[0]) {
    Two part[UNIT][2] = {};
    for (int b = 0; b <= H / 2 * UNIT; b++) {
      FENCE;
      if (b < H / 2 * UNIT) {
        const bf16* corner = s.padded + first / UNIT * PADDED + b / UNIT * 2 * ROW;
        _tile_zero(0); _tile_zero(1); _tile_zero(2); _tile_zero(3);
        EACH(k, DEPTH) {
          const bf16* in = corner + k / (DEPTH / 3) * ROW + (UNIT == 1 ? k % (DEPTH / 3) * 32 : k % 6 / 2 * 128 + k % 2 * 32);
          _tile_loadd(4, in, 2 * WIDE); _tile_loadd(6, filters[b % UNIT][k][0], 64); _tile_dpbf16ps(0, 4, 6);
          _tile_loadd(7, filters[b % UNIT][k][1], 64); _tile_dpbf16ps(1, 4, 7);
          _tile_loadd(5, in + ROW, 2 * WIDE); _tile_dpbf16ps(2, 5, 6); _tile_dpbf16ps(3, 5, 7);
          ahead.step<1>();
        }
      }
      if (int done = b - 1; done >= 0) {  // while the tiles work on the next block
        Two one = part[done % UNIT][0], other = part[done % UNIT][1];
        for (int r = 0; r < 32; r++) {
          int c = done % UNIT * 32, at = r % UNIT * MAP + done / UNIT * 1024 + r / UNIT * WIDE + c;
          if (r % UNIT < count) f(at, c, load(s.block[done % 2][r]), one, other);
          if (r % 4 == 0) ahead.step<3>();
        }
        part[done % UNIT][0] = one, part[done % UNIT][1] = other;
      }
      auto out = s.block[b % 2];
      FENCE;
      _tile_stored(0, out[0], 128); _tile_stored(1, out[0] + 16, 128); _tile_stored(2, out[16], 128); _tile_stored(3, out[16] + 16, 128);
    }
    EACH(i, UNIT) if (sums) sums->add(32 * i, part[i][0], part[i][1]);
  }

  // Add the group's share to dw[C][9][C].
  INLINE void correlate(float* dw, Ahead& ahead) {
    for (auto& plane : s.gradients)
      for (int at = 0; at < H * H * PAIRS; at += 16) transpose(plane + at), ahead.step<2>();
    FENCE;
    for (int o = 0; o < C / 16; o++)
      for (int i = 0; i < C / 16; i++)
        for (int y = 0; y < 3; y++) {
          float* out = dw + (16 * o * 9 + 3 * y) * C + 16 * i;
          _tile_loadd(0, out, 36 * C); _tile_loadd(1, out + C, 36 * C); _tile_loadd(2, out + 2 * C, 36 * C);
          for (int at = 0; at < H * H * PAIRS; at += 16) {
            const packed* in = s.inputs[i] + (at / (H * PAIRS) + y) * LINE + at % (H * PAIRS);
            _tile_loadd(4, s.gradients[o] + at, 64);
            _tile_loadd(5, in, 64); _tile_dpbf16ps(0, 4, 5);
            _tile_loadd(6, in + PAIRS, 64); _tile_dpbf16ps(1, 4, 6);
            _tile_loadd(7, in + 2 * PAIRS, 64); _tile_dpbf16ps(2, 4, 7);
            ahead.step<1>();
          }
          _tile_stored(0, out, 36 * C); _tile_stored(1, out + C, 36 * C); _tile_stored(2, out + 2 * C, 36 * C);
        }
    FENCE;
  }

  static void moments_of(const Sums& sums, int n, float* moments) {
    for (int c = 0; c < C; c++) {
      double mean = sums.of(0, c) / (n * H * H);
      moments[c] = mean, moments[C + c] = std::max(0., sums.of(1, c) / (n * H * H) - mean * mean);
    }
  }

  // The mean and variance of each channel.
  static void moments(int n, const bf16* x, float* moments) {
    Sums sums;
    for (int image = 0; image < n; image++, x += MAP)
      EACH(i, UNIT) {
        Two sum = {}, squares = {};
        for (int at = 32 * i; at < MAP; at += WIDE) {
          Two value = load(x + at);
          sum = sum + value, squares = squares + value * value;
        }
        sums.add(32 * i, sum, squares);
      }
    moments_of(sums, n, moments);
  }

  static void normalise(Norm* norm, const float* gain, const float* bias, const float* mean, const float* variance, float eps) {
    for (int at = 0; at < WIDE; at++) {
      int c = at % C;
      norm->mean[at] = mean[c], norm->inverse[at] = 1 / std::sqrt(variance[c] + eps);
      norm->scale[at] = gain[c] * norm->inverse[at], norm->shift[at] = bias[c] - mean[c] * norm->scale[at];
    }
  }

  // z = max(floor, norm(x) + skip), y = conv(z), and y's moments. Without w, only z.
  static void forward(int n, float least, const bf16* x, const Norm* norm, const bf16* skip, bf16* z, const float* w, bf16* y, float* moments) {
    Sums sums = shared(n, [=](long start, long end, Sums& sums) {
      vec floor = _mm512_set1_ps(least);
      Two scale[UNIT], shift[UNIT];
      EACH(i, UNIT) scale[i] = load(norm->scale + 32 * i), shift[i] = load(norm->shift + 32 * i);
      if (w) prepare(w, false);
      for (long first = start; first < end; first += UNIT) {
        int count = std::min<int>(UNIT, n - first);
        for (int image = 0; image < count; image++)
          for (int h = 0; h < H; h++) EACH(j, 16) {
            long at = (first + image) * MAP + 512 * h + 32 * j;
            Two value = scale[j % UNIT] * load(x + at) + shift[j % UNIT];
            packed active = pack(above(skip ? value + load(skip + at) : value, floor));
            store(padded(image, h, 32 * j), active);
            if (z) store(z + at, active);
          }
        if (!w) continue;
        Ahead ahead;
        ahead.end = UNIT * MAP;
        for (const bf16* map : {x, skip, (const bf16*)z, (const bf16*)y}) ahead.add(map, (first + UNIT) * MAP);
        bf16* out = y + first * MAP;
        convolve(0, count, ahead, &sums, [=](int at, int, Two value, Two& sum, Two& squares) LAMBDA {
          store(out + at, pack(value));
          sum = sum + value, squares = squares + value * value;
        });
      }
    });
    if (w) moments_of(sums, n, moments);
  }

  // A whole chain with fixed statistics, which can stay in the cache. Padded image 0 has a block's input, and UNIT its middle.
  static void infer(int n, float least, const bf16* x, const Norm* norms, const bf16* skip, bf16* out, const Pointer* weights) {
    shared(n, [=](long start, long end, Sums&) {
      int layers = skip ? 9 : 10;
      for (int layer = 0; layer < layers; layer++) prepare(weights[layer], false, s.filters[layer]);
      for (long first = start; first < end; first += UNIT) {
        int count = std::min<int>(UNIT, n - first);
        for (int image = 0; image < count; image++)
          for (int h = 0; h < H; h++) EACH(j, 16) {
            long at = (first + image) * MAP + 512 * h + 32 * j;
            Two value = load(norms->scale + j % UNIT * 32) * load(x + at) + load(norms->shift + j % UNIT * 32);
            store(padded(skip ? UNIT + image : image, h, 32 * j), pack(above(value, vec{})));
            if (skip) store(padded(image, h, 32 * j), _mm512_loadu_si512(skip + at));
          }
        Ahead ahead;
        for (const bf16* map : {x, skip, (const bf16*)out}) ahead.add(map, (first + UNIT) * MAP);
        for (int layer = 0; layer < layers; layer++) {
          int left = layers - 1 - layer;
          ahead.end = left ? 0 : UNIT * MAP;
          const Norm* norm = norms + layer + 1;
          auto normal = [=](int c, Two value) LAMBDA { return load(norm->scale + c) * value + load(norm->shift + c); };
          auto place = [](unsigned at) LAMBDA { return padded(at / MAP, at % MAP / 512, at % 512); };
          if (left % 2)
            convolve(0, count, ahead, nullptr, [=](int at, int c, Two value, Two&, Two&) LAMBDA {
              store(place(at) + PADDED, pack(above(normal(c, value), vec{})));
            }, s.filters[layer]);
          else
            convolve(UNIT, count, ahead, nullptr, [=](int at, int c, Two value, Two&, Two&) LAMBDA {
              value = above(normal(c, value) + load(place(at)), _mm512_set1_ps(left ? 0 : least));
              store(left ? place(at) : out + first * MAP + at, pack(value));
            }, s.filters[layer]);
        }
      }
    });
  }

  // The gradient at a norm's input y, from the gradient g at its output.
  INLINE Two through(const Norm* norm, int c, const bf16* g, const bf16* y) {
    return load(norm->mix[0] + c) * load(g) + (load(norm->mix[1] + c) * load(y) + load(norm->mix[2] + c));
  }

  // Two images' values at the same 32 places, paired. Each plane has 16 channels, and PAIRS entries for each pixel.
  template <int SIZE>
  INLINE void pair_up(packed (*planes)[SIZE], int start, int j, packed one, packed other) {
    const packed low = _mm512_set_epi16(47, 15, 46, 14, 45, 13, 44, 12, 43, 11, 42, 10, 41, 9, 40, 8, 39, 7, 38, 6, 37, 5, 36, 4, 35, 3, 34, 2, 33, 1, 32, 0);
    EACH(i, 2) planes[(2 * j + i) % (C / 16)][start + (2 * j + i) / (C / 16) * PAIRS] =
        _mm512_permutex2var_epi16(one, _mm512_add_epi16(low, _mm512_set1_epi16(16 * i)), other);
  }

  // From g, the gradient behind the `next` norm: dw, the gradient `out` before z's ReLU, and that of this norm's bias and gain.
  // z may be left out if it had no skip. `more` is added to z's gradient, and is all of it without w.
  static void backward(int n, float least, const bf16* x, Norm* norm, const bf16* z, const bf16* more, const bf16* g, const bf16* y,
                       const Norm* next, const float* w, float* dw, bf16* out, float* bias, float* gain) {
    Sums sums = shared(n, [=](long start, long end, Sums& sums) {
      alignas(64) float own[9 * C * C] = {};
      vec floor = _mm512_set1_ps(least);
      auto active = [=](long at, int c) LAMBDA { return z ? load(z + at) : load(norm->scale + c) * load(x + at) + load(norm->shift + c); };
      auto finish = [=](long at, int c, Two value, Two& sum, Two& dot) LAMBDA {
        Two passed = active(at, c);
        if (more) value = value + load(more + at);
        value = {passed.lo > floor ? value.lo : vec{}, passed.hi > floor ? value.hi : vec{}};
        sum = sum + value, dot = dot + value * load(x + at);
        store(out + at, pack(value));
      };
      if (w) prepare(w, true);
      for (long first = start; first < end && w; first += GROUP) {
        for (int pair = 0; pair < PAIRS; pair++)
          for (int h = 0; h < H; h++) EACH(j, 16) {
            packed input[2] = {}, gradient[2] = {};
            EACH(i, 2) if (int image = 2 * pair + i; first + image < n) {
              long at = (first + image) * MAP + 512 * h + 32 * j;
              input[i] = z ? _mm512_loadu_si512(z + at) : pack(above(active(at, j % UNIT * 32), floor));
              store(padded(image, h, 32 * j), gradient[i] = pack(through(next, j % UNIT * 32, g + at, y + at)));
            }
            pair_up(s.inputs, (h + 1) * LINE + PAIRS + pair, j, input[0], input[1]);
            pair_up(s.gradients, h * H * PAIRS + pair, j, gradient[0], gradient[1]);
          }
        Ahead ahead;
        ahead.end = GROUP * MAP;
        for (const bf16* map : {x, z, g, y, more, (const bf16*)out}) ahead.add(map, (first + GROUP) * MAP);
        correlate(own, ahead);
        for (int image = 0; image < GROUP && first + image < n; image += UNIT)
          convolve(image, n - first - image, ahead, &sums, [=](int at, int c, Two value, Two& sum, Two& dot) LAMBDA {
            finish((first + image) * MAP + at, c, value, sum, dot);
          });
      }
      for (long image = start; image < end && !w; image++)
        EACH(i, UNIT) {
          Two sum = {}, dot = {};
          for (int at = 32 * i; at < MAP; at += WIDE) finish(image * MAP + at, 32 * i, Two{}, sum, dot);
          sums.add(32 * i, sum, dot);
        }
#pragma omp critical
      if (w)
        for (int i = 0; i < 9 * C * C; i++) dw[i] += own[i];
    });
    for (int at = 0; at < WIDE; at++) {
      int c = at % C;
      bias[c] = sums.of(0, c), gain[c] = (sums.of(1, c) - norm->mean[c] * sums.of(0, c)) * norm->inverse[c];
      float share = norm->scale[c] / -(n * H * H), slope = share * gain[c] * norm->inverse[c];
      norm->mix[0][at] = norm->scale[c], norm->mix[1][at] = slope, norm->mix[2][at] = share * bias[c] - slope * norm->mean[c];
    }
  }

  static void leave(int n, const Norm* norm, const bf16* g, const bf16* y, bf16* dy) {
#pragma omp parallel for
    for (long at = 0; at < long(n) * MAP; at += 32) store(dy + at, pack(through(norm, at % WIDE, g + at, y + at)));
  }
};

#define EXPORT(name, ...) \
  void name(int width, int n, float number, Pointer* p) { (width == 16 ? Layer<16>::name : width == 32 ? Layer<32>::name : Layer<64>::name)(__VA_ARGS__); }
extern "C" {
int permit() { return syscall(SYS_arch_prctl, 0x1023, 18); }  // ask Linux for the tiles' state
EXPORT(moments, n, p[0], p[1])
EXPORT(normalise, p[0], p[1], p[2], p[3], p[4], number)
EXPORT(forward, n, number, p[0], p[1], p[2], p[3], p[4], p[5], p[6])
EXPORT(infer, n, number, p[0], p[1], p[2], p[3], p + 4)
EXPORT(backward, n, number, p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7], p[8], p[9], p[10], p[11])
EXPORT(leave, n, p[0], p[1], p[2], p[3])
}
