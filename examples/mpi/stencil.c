/* Heat spreading over a plate, as a small stand-in for a weather model. Each rank has a band of rows.
 *
 *     mpicc -O2 -o stencil stencil.c
 *     wattherd submit --nodes 3 --ntasks-per-node 2 --checkpoint-every 1m --send stencil \
 *         --prepare './stencil prepare 60' -- mpiexec ./stencil run 500000 20000
 *
 * "prepare SECONDS" takes that long to write the first state. "run STEPS EVERY [PAUSE]" saves every so many steps and
 * on SIGUSR1, and sleeps for PAUSE seconds in each step. The checksum is the same for any number of ranks.
 */
#include <mpi.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ROWS = 480, COLUMNS = 480, PATH_BYTES = 4096 };
typedef uint32_t Row[COLUMNS]; /* whole numbers, so that every processor gives the same result */

static int rank, ranks, rows;
static const char *saves;
static volatile sig_atomic_t signalled;

static void note_signal(int number) { signalled = number; }

static void require(int holds, const char *what) {
    if (holds) return;
    perror(what);
    exit(1);
}

static FILE *open_in(const char *folder, const char *name, const char *mode) {
    char path[PATH_BYTES];
    snprintf(path, sizeof path, "%s/%s", folder ? folder : ".", name);
    return fopen(path, mode);
}

static char *band_path(long step) {
    static char path[PATH_BYTES];
    snprintf(path, sizeof path, "%s/step-%ld-rank-%d", saves, step, rank);
    return path;
}

static int prepare(double seconds) {
    FILE *file = open_in(getenv("WATTHERD_PREPARED_DIR"), "first-state", "w");
    require(file != NULL, "first-state");
    uint32_t noise = 1;
    for (int y = 0; y < ROWS; y++) {
        Row row;
        for (int x = 0; x < COLUMNS; x++) row[x] = (noise = noise * 1664525 + 1013904223) >> 8;
        require(fwrite(row, sizeof row, 1, file) == 1, "first-state");
        usleep(seconds * 1e6 / ROWS); /* your preprocessing goes here */
    }
    puts("prepared");
    return fclose(file) != 0;
}

/* Reads this rank's band from the checkpoint, or else from the first state, and returns the step that it is of. */
static long load(Row *band) {
    long step = 0;
    FILE *file = saves && rank == 0 ? open_in(saves, "newest", "r") : NULL;
    if (file) require(fscanf(file, "%ld", &step) == 1 && fclose(file) == 0, "newest");
    MPI_Bcast(&step, 1, MPI_LONG, 0, MPI_COMM_WORLD);
    file = step ? fopen(band_path(step), "r") : open_in(getenv("WATTHERD_PREPARED_DIR"), "first-state", "r");
    require(file != NULL, step ? band_path(step) : "first-state");
    if (!step) fseek(file, ROWS * rank / ranks * sizeof(Row), SEEK_SET);
    require(fread(band + 1, sizeof(Row), rows, file) == (size_t)rows && fclose(file) == 0, "the state");
    return step;
}

/* The older checkpoint goes only when the newer is whole, so the folders hold a usable one at every moment. */
static void save(Row *band, long step, long older) {
    FILE *file = fopen(band_path(step), "w");
    require(file && fwrite(band + 1, sizeof(Row), rows, file) == (size_t)rows && fclose(file) == 0, band_path(step));
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        char partial[PATH_BYTES], whole[PATH_BYTES];
        snprintf(partial, sizeof partial, "%s/newest.part", saves);
        snprintf(whole, sizeof whole, "%s/newest", saves);
        require((file = fopen(partial, "w")) && fprintf(file, "%ld\n", step) > 0 && fclose(file) == 0, partial);
        require(rename(partial, whole) == 0, whole);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (older) remove(band_path(older));
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0 && (file = open_in(saves, ".done", "w"))) fclose(file); /* tells wattherd that all ranks have saved */
}

static void advance(Row *band, Row *next) {
    int up = (rank + ranks - 1) % ranks, down = (rank + 1) % ranks;
    MPI_Sendrecv(band[1], COLUMNS, MPI_UINT32_T, up, 0, band[rows + 1], COLUMNS, MPI_UINT32_T, down, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    MPI_Sendrecv(band[rows], COLUMNS, MPI_UINT32_T, down, 1, band[0], COLUMNS, MPI_UINT32_T, up, 1, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    for (int y = 1; y <= rows; y++) {
        next[y][0] = band[y][0] + 1; /* the two sides warm up, so the plate never comes to rest */
        next[y][COLUMNS - 1] = band[y][COLUMNS - 1] + 1;
        for (int x = 1; x < COLUMNS - 1; x++)
            next[y][x] = (4 * band[y][x] + band[y - 1][x] + band[y + 1][x] + band[y][x - 1] + band[y][x + 1]) / 8;
    }
}

static uint64_t checksum(Row *band) {
    uint64_t mine = 0, all = 0, place = (uint64_t)(ROWS * rank / ranks) * COLUMNS;
    for (int y = 1; y <= rows; y++)
        for (int x = 0; x < COLUMNS; x++) mine += band[y][x] * (++place * 0x9E3779B97F4A7C15u | 1);
    MPI_Reduce(&mine, &all, 1, MPI_UINT64_T, MPI_SUM, 0, MPI_COMM_WORLD);
    return all;
}

static int run(long steps, long every, double pause) {
    signal(SIGUSR1, note_signal);
    MPI_Init(NULL, NULL);
    signal(SIGUSR1, note_signal); /* MPI_Init may have set a handler of its own */
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    rows = ROWS * (rank + 1) / ranks - ROWS * rank / ranks;
    saves = getenv("WATTHERD_CHECKPOINT_DIR");
    Row *band = calloc(rows + 2, sizeof(Row)), *next = calloc(rows + 2, sizeof(Row));
    require(band && next, "memory");

    long first = load(band), saved = first;
    if (rank == 0) printf("%s step %ld on %d ranks\n", first ? "resumed after" : "began at", first, ranks);
    fflush(stdout);
    double began = MPI_Wtime();
    for (long step = first + 1; step <= steps; step++) {
        advance(band, next);
        Row *old = band;
        band = next, next = old;
        if (pause) usleep(pause * 1e6);
        int mine = signalled, is_asked;
        if (mine) signalled = 0;
        MPI_Allreduce(&mine, &is_asked, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD); /* the ranks agree on when to save */
        if (saves && (is_asked || (every && step % every == 0))) {
            save(band, step, saved);
            saved = step;
        }
    }
    unsigned long long sum = checksum(band);
    if (rank == 0) printf("%ld steps in %.3f s\nchecksum %016llx\n", steps - first, MPI_Wtime() - began, sum);
#if defined MPICH_NUMVERSION && MPICH_NUMVERSION < 40100000
    MPI_Barrier(MPI_COMM_WORLD); /* over UCX's TCP, MPI_Finalize hangs if a rank enters it while another is in a call */
    sleep(1);
#endif
    return MPI_Finalize();
}

int main(int argc, char **argv) {
    if (argc == 3 && !strcmp(argv[1], "prepare")) return prepare(atof(argv[2]));
    if (argc >= 4 && !strcmp(argv[1], "run")) return run(atol(argv[2]), atol(argv[3]), argc > 4 ? atof(argv[4]) : 0);
    fputs("usage: stencil prepare SECONDS | stencil run STEPS EVERY [PAUSE]\n", stderr);
    return 2;
}
