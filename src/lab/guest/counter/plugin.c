// A QEMU plugin that counts how often each block of a guest's code follows each other one.
//
// It watches from outside, so it sees code that runs with interrupts off, and costs the guest no time.
// The guest turns it on and off by running code at two addresses. `mod.rs` has the other end.

#include <stdint.h>
#include <stdio.h>

// Distributions do not ship qemu-plugin.h. These calls are the same in versions 1 to 5 of it.
struct qemu_plugin_tb;
uint64_t qemu_plugin_tb_vaddr(const struct qemu_plugin_tb *block);
size_t qemu_plugin_tb_n_insns(const struct qemu_plugin_tb *block);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id,
                                           void (*call)(uint64_t, struct qemu_plugin_tb *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct qemu_plugin_tb *block,
                                          void (*call)(unsigned, void *), int flags, void *data);
__attribute__((weak)) void *qemu_plugin_scoreboard_new(size_t size);

// No number suits both QEMU 8 and QEMU 9, which brought scoreboards.
int qemu_plugin_version;

__attribute__((constructor)) static void choose_version(void)
{
    qemu_plugin_version = qemu_plugin_scoreboard_new ? 2 : 1;
}

#define BEGIN_ADDRESS 0x107a9e0000
#define END_ADDRESS (BEGIN_ADDRESS + 64)
// A block is its address, and below that its length, which is at most 512 instructions.
#define LENGTH_BITS 10
#define TABLE_BITS 20
#define TABLE_SIZE (1 << TABLE_BITS)

static struct edge {
    uint64_t from, to, times;
} table[TABLE_SIZE];
static uint64_t edges, previous;
static int is_counting;

static void count(unsigned cpu, void *data)
{
    if (!is_counting)
        return;
    uint64_t to = (uint64_t)data;
    // An interrupt can follow anything. Should that fill the table, blocks lose their callers.
    uint64_t from = edges < TABLE_SIZE / 2 ? previous : 0;
    previous = to;
    uint64_t place = (from * 31 + to) * 0x9e3779b97f4a7c15 >> (64 - TABLE_BITS);
    while (table[place].times && (table[place].from != from || table[place].to != to))
        place = (place + 1) % TABLE_SIZE;
    if (!table[place].times) {
        if (edges == TABLE_SIZE - 1)
            return;
        table[place] = (struct edge){ from, to, 0 };
        edges++;
    }
    table[place].times++;
}

static void begin(unsigned cpu, void *data)
{
    is_counting = 1;
}

// Writes the totals of all the runs so far, since QEMU will be killed.
static void end(unsigned cpu, void *data)
{
    is_counting = 0;
    FILE *file = fopen("edges", "w");
    if (!file)
        return;
    int is_whole = 1;
    for (uint64_t place = 0; place < TABLE_SIZE; place++)
        if (table[place].times)
            is_whole &= fwrite(&table[place], sizeof(struct edge), 1, file);
    if (fclose(file) || !is_whole)
        remove("edges");
}

static void translated(uint64_t id, struct qemu_plugin_tb *block)
{
    uint64_t address = qemu_plugin_tb_vaddr(block);
    // Programs' addresses tell nothing, and would only fill the table.
    uint64_t in_kernel = address >> 63 ? address : 0;
    uint64_t name = in_kernel << LENGTH_BITS | qemu_plugin_tb_n_insns(block);
    void (*call)(unsigned, void *) =
        address == BEGIN_ADDRESS ? begin : address == END_ADDRESS ? end : count;
    qemu_plugin_register_vcpu_tb_exec_cb(block, call, 0, (void *)name);
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
    qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
    return 0;
}
