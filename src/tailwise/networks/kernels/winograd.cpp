// ResNet-32's stride-1 convolutions as Winograd F(4x4, 3x3) (Lavin and Gray, 2016), with the BatchNorm, shortcut
// and ReLU before each folded in. Maps are float32 and channels-last, of 16x32x32, 32x16x16 or 64x8x8,
// or 48x8x8 in RIDE's experts. Their 24x16x16 fill no vectors of 16 lanes, and take a build of their own, with NARROW.
#include <omp.h>

#include <algorithm>
#include <cstring>

#if defined(__AVX512F__) && !defined(NARROW)
constexpr int LANES = 16;
#else
constexpr int LANES = 8;
#endif
typedef float vec __attribute__((vector_size(4 * LANES), aligned(4)));
#define AT(pointer) (*(vec*)(pointer))
#define INLINE static inline __attribute__((always_inline))
#define EACH(i, n) _Pragma("GCC unroll 8") for (int i = 0; i < n; i++)

// The one-dimensional transforms, and the adjoints that the backward pass needs.
struct Input {
  enum { from = 6, to = 6 };
  INLINE void apply(const vec* d, vec* o) {
    vec a = d[4] - 4 * d[2], b = d[3] - 4 * d[1], c = d[4] - d[2], e = d[3] - d[1];
    o[0] = 4 * d[0] + (a - d[2]), o[1] = a + b, o[2] = a - b, o[3] = c + 2 * e, o[4] = c - 2 * e;
    o[5] = d[5] - d[3] - 4 * e;
  }
};
struct InputAdjoint {
  enum { from = 6, to = 6 };
  INLINE void apply(const vec* m, vec* o) {
    vec a = m[1] + m[2], b = m[1] - m[2], c = m[3] + m[4], e = m[3] - m[4];
    o[0] = 4 * m[0], o[1] = 4 * (m[5] - b) - 2 * e, o[2] = -5 * m[0] - (4 * a + c), o[3] = b + 2 * e - 5 * m[5];
    o[4] = m[0] + a + c, o[5] = m[5];
  }
};
struct Output {
  enum { from = 6, to = 4 };
  INLINE void apply(const vec* m, vec* o) {
    vec a = m[1] + m[2], b = m[1] - m[2], c = m[3] + m[4], e = m[3] - m[4];
    o[0] = m[0] + a + c, o[1] = b + 2 * e, o[2] = a + 4 * c, o[3] = b + 8 * e + m[5];
  }
};
struct OutputAdjoint {
  enum { from = 4, to = 6 };
  INLINE void apply(const vec* d, vec* o) {
    vec a = d[0] + d[2], b = d[1] + d[3], c = d[0] + 4 * d[2], e = d[1] + 4 * d[3];
    o[0] = d[0], o[1] = a + b, o[2] = a - b, o[3] = c + 2 * e, o[4] = c - 2 * e, o[5] = d[3];
  }
};

struct Filter {
  enum { from = 3, to = 6 };
  INLINE void apply(const vec* g, vec* o) {
    vec a = (g[0] + g[2]) * (-1.f / 6), b = g[1] * (-1.f / 6), c = (g[0] + 4 * g[2]) * (1.f / 24), e = g[1] * (1.f / 12);
    o[0] = g[0] / 4, o[1] = a + b, o[2] = a - b, o[3] = c + e, o[4] = c - e, o[5] = g[2];
  }
};
struct FilterAdjoint {
  enum { from = 6, to = 3 };
  INLINE void apply(const vec* m, vec* o) {
    vec a = (m[1] + m[2]) * (-1.f / 6), c = (m[3] + m[4]) * (1.f / 24);
    o[0] = m[0] / 4 + a + c, o[1] = (m[2] - m[1]) * (1.f / 6) + (m[3] - m[4]) * (1.f / 12), o[2] = a + 4 * c + m[5];
  }
};

// Transform LANES channels of one tile along both axes.
template <class T, class Load, class Store>
INLINE void transform(Load load, Store store) {
  vec half[T::to][T::from], in[T::from], out[T::to];
  EACH(j, T::from) {
    EACH(i, T::from) in[i] = load(i, j);
    T::apply(in, out);
    EACH(i, T::to) half[i][j] = out[i];
  }
  EACH(i, T::to) {
    T::apply(half[i], out);
    EACH(j, T::to) store(i, j, out[j]);
  }
}

// Fetches the next images into the cache while the products keep the core busy.
struct Ahead {
  const float* maps[6];
  int count = 0, at = 0, end = 0;
  void add(const float* map, long offset) {
    if (map) maps[count++] = map + offset;
  }
  inline void step() {
    if (at >= end) return;
    for (int i = 0; i < count; i++) __builtin_prefetch(maps[i] + at, 0, 2), __builtin_prefetch(maps[i] + at + 16, 0, 2);
    at += 32;
  }
};

// out[ROWS][C] (+)= a[ROWS][DEPTH] b[DEPTH][C], where a's strides are ROW and STEP.
template <int C, int ROWS, int DEPTH, int ROW, int STEP, bool ADD>
INLINE void product(const float* a, const float* b, float* out, Ahead& ahead) {
  // A block of sums fills half the registers, or less where the rows are short.
  constexpr int WIDE = LANES == 8 ? (C % 24 ? 2 : 3) : C / LANES, TALL = LANES == 8 || WIDE == 4 ? 4 : 8;
  for (int c = 0; c < C; c += WIDE * LANES)
    for (int r = 0; r < ROWS; r += TALL) {
      vec sum[TALL][WIDE], row[WIDE];
      EACH(i, TALL * WIDE * LANES / 64) ahead.step();
      EACH(i, TALL) EACH(j, WIDE) sum[i][j] = ADD ? AT(out + (r + i) * C + c + LANES * j) : vec{};
      EACH(k, DEPTH) {
        EACH(j, WIDE) row[j] = AT(b + k * C + c + LANES * j);
        EACH(i, TALL) EACH(j, WIDE) sum[i][j] += a[(r + i) * ROW + k * STEP] * row[j];
      }
      EACH(i, TALL) EACH(j, WIDE) AT(out + (r + i) * C + c + LANES * j) = sum[i][j];
    }
}

INLINE vec relu(vec x) { return x > 0 ? x : vec{}; }
template <bool RELU>  // the end of a block may go without
INLINE vec activate(vec x) { return RELU ? relu(x) : x; }

template <int C, int GROUP>  // GROUP images go through the products together
struct Layer {
  static constexpr int H = C <= 16 ? 32 : C <= 32 ? 16 : 8, MAP = H * H * C, PADDED = (H + 2) * C, SIDE = H / 4;
  static constexpr int TILES = GROUP * SIDE * SIDE, SLOT = TILES * C + 16, PLANE = C * C + 16;  // the 16 spreads them over the cache

  // Each of a tile's 36 transformed points has a slot in v (the inputs) and in m (the outputs' gradients).
  struct Scratch {
    alignas(64) float padded[(H + 2) * PADDED], work[(H + 2) * PADDED], v[37 * SLOT], m[36 * SLOT], y[GROUP * MAP], z[GROUP * MAP];
  };
  static Scratch& scratch() {
    static thread_local Scratch* mine = new Scratch();
    return *mine;
  }

  template <class F>
  INLINE void pixels(F f) {  // f(place in a map, place in a padded map, channel)
    for (int h = 0; h < H; h++)
      for (int w = 0; w < H; w++) EACH(c, C / LANES) f((h * H + w) * C + LANES * c, (h + 1) * PADDED + (w + 1) * C + LANES * c, LANES * c);
  }
  template <class F>
  INLINE void tiles(int image, F f) {  // f(corner in a map, corner in a padded map, place in a slot, channel)
    for (int h = 0; h < SIDE; h++)
      for (int w = 0; w < SIDE; w++)
        for (int c = 0; c < C; c += LANES)
          f(4 * (h * H + w) * C + c, 4 * (h * PADDED + w * C) + c, ((image * SIDE + h) * SIDE + w) * C + c, c);
  }
  INLINE void spread(const float* padded, float* v, int image) {
    tiles(image, [&](int, int from, int to, int) {
      transform<Input>([&](int i, int j) { return AT(padded + from + i * PADDED + j * C); },
                       [&](int i, int j, vec x) { AT(v + to + (i * 6 + j) * SLOT) = x; });
    });
  }
  INLINE void tally(double* sums, const vec* part) {
    for (int c = 0; c < 2 * C; c++) sums[omp_get_thread_num() * 2 * C + c] += part[c / LANES][c % LANES];
  }

  // z = relu(scale x + shift + skip), y = conv(z), and each thread's sums of y and y². Without u, only z.
  template <bool RELU>
  static void forward(int n, const float* x, const float* affine, const float* skip, float* z, const float* u, float* y, double* sums) {
#pragma omp parallel for schedule(static)
    for (int first = 0; first < n; first += GROUP) {
      Scratch& s = scratch();
      int count = std::min(GROUP, n - first);
      for (int image = 0; image < count; image++) {
        long base = long(first + image) * MAP;
        pixels([&, x, skip, z, affine](int at, int pad, int c) {
          vec value = AT(affine + c) * AT(x + base + at) + AT(affine + C + c);
          AT(s.padded + pad) = value = activate<RELU>(skip ? value + AT(skip + base + at) : value);
          if (z) AT(z + base + at) = value;
        });
        if (u) spread(s.padded, s.v + SLOT, image);
      }
      if (!u) continue;
      Ahead ahead;
      ahead.end = GROUP * MAP, ahead.add(y, long(first) * MAP);
      for (const float* map : {x, skip, (const float*)z}) ahead.add(map, long(first + GROUP) * MAP);
      for (int p = 0; p < 36; p++) product<C, TILES, C, C, 1, false>(s.v + (p + 1) * SLOT, u + p * PLANE, s.v + p * SLOT, ahead);
      for (int image = 0; image < count; image++) {
        float* out = y + long(first + image) * MAP;
        vec part[2 * C / LANES] = {};
        tiles(image, [&](int to, int, int from, int c) {
          vec sum = {}, squares = {};
          transform<Output>([&](int i, int j) { return AT(s.v + from + (i * 6 + j) * SLOT); },
                            [&](int i, int j, vec x) { AT(out + to + (i * H + j) * C) = x, sum += x, squares += x * x; });
          part[c / LANES] += sum, part[(C + c) / LANES] += squares;
        });
        tally(sums, part);
      }
    }
  }

  // A whole chain with fixed statistics. Each group of images goes through all the layers while it is in the cache.
  // `relus` says which of the norms that end a block have one.
  static void infer(int n, int layers, const bool* relus, const float* x, const float* affines, const float* skip, const float* u, float* out) {
#pragma omp parallel for schedule(dynamic)
    for (int first = 0; first < n; first += GROUP) {
      Scratch& s = scratch();
      int count = std::min(GROUP, n - first);
      const float *in = x + long(first) * MAP, *round = skip ? skip + long(first) * MAP : nullptr;
      for (int layer = 0; layer < layers; layer++, in = s.y) {
        const float* affine = affines + layer * 2 * C;
        bool ends_block = (layers - layer) % 2 == 0;
        for (int base = 0; base < count * MAP; base += MAP) {
          auto normalised = [=](int at, int c) { return AT(affine + c) * AT(in + base + at) + AT(affine + C + c); };
          if (!ends_block)
            pixels([&](int at, int pad, int c) { AT(s.padded + pad) = relu(normalised(at, c)); });
          else
            pixels([&, round, rectifies = relus[layer]](int at, int pad, int c) {
              vec value = round ? normalised(at, c) + AT(round + base + at) : normalised(at, c);
              AT(s.z + base + at) = AT(s.padded + pad) = rectifies ? relu(value) : value;
            });
          spread(s.padded, s.v + SLOT, base / MAP);
        }
        if (ends_block) round = s.z;
        Ahead none;
        for (int p = 0; p < 36; p++) product<C, TILES, C, C, 1, false>(s.v + (p + 1) * SLOT, u + (layer * 36 + p) * PLANE, s.v + p * SLOT, none);
        for (int image = 0; image < count; image++)
          tiles(image, [&](int to, int, int from, int) {
            transform<Output>([&](int i, int j) { return AT(s.v + from + (i * 6 + j) * SLOT); },
                              [&](int i, int j, vec x) { AT(s.y + image * MAP + to + (i * H + j) * C) = x; });
          });
      }
      const float* affine = affines + layers * 2 * C;
      for (int base = 0; base < count * MAP; base += MAP)
        pixels([&, round, rectifies = relus[layers]](int at, int, int c) {
          vec value = AT(affine + c) * AT(s.y + base + at) + AT(affine + C + c) + AT(round + base + at);
          AT(out + long(first) * MAP + base + at) = rectifies ? relu(value) : value;
        });
    }
  }

  // With dy = mix[0] g + mix[1] y + mix[2]: each thread's du, the gradient `out` before z's ReLU, and the sums of out and out x.
  // z may be left out if it had no skip. Without u, the gradient of z is `more` alone.
  template <bool RELU>
  static void backward(int n, const float* x, const float* affine, const float* z, const float* more, const float* g, const float* y,
                       const float* mix, const float* u, float* du, float* out, double* sums) {
#pragma omp parallel for schedule(static)
    for (int first = 0; first < n; first += GROUP) {
      Scratch& s = scratch();
      int count = std::min(GROUP, n - first);
      auto active = [=](long at, int c) { return z ? AT(z + at) : relu(AT(affine + c) * AT(x + at) + AT(affine + C + c)); };
      if (u) {
        if (count < GROUP) memset(s.m, 0, sizeof s.m), memset(s.v, 0, sizeof s.v);
        for (int image = 0; image < count; image++) {
          long base = long(first + image) * MAP;
          pixels([&](int at, int pad, int c) { AT(s.padded + pad) = active(base + at, c); });
          spread(s.padded, s.v, image);
          tiles(image, [&](int from, int, int to, int c) {
            vec a = AT(mix + c), b = AT(mix + C + c), d = AT(mix + 2 * C + c);
            const float *gs = g + base + from, *ys = y + base + from;
            transform<OutputAdjoint>([&](int i, int j) { return a * AT(gs + (i * H + j) * C) + (b * AT(ys + (i * H + j) * C) + d); },
                                     [&](int i, int j, vec x) { AT(s.m + to + (i * 6 + j) * SLOT) = x; });
          });
        }
        Ahead ahead;
        ahead.end = GROUP * MAP, ahead.add(out, long(first) * MAP), ahead.add(more, long(first) * MAP);
        for (const float* map : {x, z, g, y}) ahead.add(map, long(first + GROUP) * MAP);
        for (int p = 0; p < 36; p++) {
          product<C, C, TILES, 1, C, true>(s.v + p * SLOT, s.m + p * SLOT, du + (omp_get_thread_num() * 36 + p) * PLANE, ahead);
          product<C, TILES, C, C, 1, false>(s.m + p * SLOT, u + p * PLANE, s.v + p * SLOT, ahead);
        }
      }
      for (int image = 0; image < count; image++) {
        long base = long(first + image) * MAP;
        memset(s.work, 0, sizeof s.work);
        if (u)
          tiles(image, [&](int, int to, int from, int) {
            transform<InputAdjoint>([&](int i, int j) { return AT(s.v + from + (i * 6 + j) * SLOT); },
                                    [&](int i, int j, vec x) { AT(s.work + to + i * PADDED + j * C) += x; });
          });
        vec part[2 * C / LANES] = {};
        pixels([&, x, more, out](int at, int pad, int c) {
          vec value = more ? AT(s.work + pad) + AT(more + base + at) : AT(s.work + pad);
          AT(out + base + at) = value = RELU ? (active(base + at, c) > 0 ? value : vec{}) : value;
          part[c / LANES] += value, part[(C + c) / LANES] += value * AT(x + base + at);
        });
        tally(sums, part);
      }
    }
  }

  // w[3][3][C][C] to u, and the sum of the threads' du to dw.
  static void filters(const float* w, float* u) {
#pragma omp parallel for schedule(static)
    for (int c = 0; c < C * C; c += LANES)
      transform<Filter>([&](int i, int j) { return AT(w + (i * 3 + j) * C * C + c); },
                        [&](int i, int j, vec x) { AT(u + (i * 6 + j) * PLANE + c) = x; });
  }
  static void gather(float* du, float* dw) {
    int threads = omp_get_max_threads();
#pragma omp parallel for schedule(static)
    for (int c = 0; c < C * C; c += LANES)
      transform<FilterAdjoint>(
          [&](int i, int j) {
            vec sum = {};
            for (int t = 0; t < threads; t++) sum += AT(du + (t * 36 + i * 6 + j) * PLANE + c);
            return sum;
          },
          [&](int i, int j, vec x) { AT(dw + (i * 3 + j) * C * C + c) = x; });
  }

  // The two ends of a chain: each thread's sums of y and y², and dy as above.
  static void moments(int n, const float* y, double* sums) {
#pragma omp parallel for schedule(static)
    for (long image = 0; image < n; image++) {
      vec part[2 * C / LANES] = {};
      pixels([&](int at, int, int c) {
        vec value = AT(y + image * MAP + at);
        part[c / LANES] += value, part[(C + c) / LANES] += value * value;
      });
      tally(sums, part);
    }
  }
  static void mixed(int n, const float* g, const float* y, const float* mix, float* dy) {
#pragma omp parallel for schedule(static)
    for (long image = 0; image < n; image++)
      pixels([&](long at, int, int c) {
        at += image * MAP;
        AT(dy + at) = AT(mix + c) * AT(g + at) + (AT(mix + C + c) * AT(y + at) + AT(mix + 2 * C + c));
      });
  }
};

#ifdef NARROW
#define BY_WIDTH(call) Layer<24, 2>::call
#else
#define BY_WIDTH(call) width == 16 ? Layer<16, 1>::call : width == 32 ? Layer<32, 2>::call : width == 48 ? Layer<48, 8>::call : Layer<64, 8>::call
#endif
extern "C" {
void forward(int width, int n, float** p) { BY_WIDTH(forward<true>(n, p[0], p[1], p[2], p[3], p[4], p[5], (double*)p[6])); }
void forward_linear(int width, int n, float** p) { BY_WIDTH(forward<false>(n, p[0], p[1], p[2], p[3], p[4], p[5], (double*)p[6])); }
void backward(int width, int n, float** p) { BY_WIDTH(backward<true>(n, p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7], p[8], p[9], (double*)p[10])); }
void backward_linear(int width, int n, float** p) { BY_WIDTH(backward<false>(n, p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7], p[8], p[9], (double*)p[10])); }
void infer(int width, int n, float** p) { BY_WIDTH(infer(n, *(int*)p[0], (bool*)p[1], p[2], p[3], p[4], p[5], p[6])); }
void filters(int width, int, float** p) { BY_WIDTH(filters(p[0], p[1])); }
void gather(int width, int, float** p) { BY_WIDTH(gather(p[0], p[1])); }
void moments(int width, int n, float** p) { BY_WIDTH(moments(n, p[0], (double*)p[1])); }
void mixed(int width, int n, float** p) { BY_WIDTH(mixed(n, p[0], p[1], p[2], p[3])); }
}
