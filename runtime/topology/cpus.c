#include "topology/cpus.h"

#include <ctype.h>
#include <numa.h>
#include <stdlib.h>
#include <string.h>

enum { GROUP_BITS = 32 };

static bool has(const xr_cpus *cpus, int cpu)
{
    return cpu < XR_CPUS_MAX && (cpus->words[cpu / XR_CPUS_WORD_BITS] >> (cpu % XR_CPUS_WORD_BITS) & 1);
}

xr_cpus xr_cpus_all(void)
{
    xr_cpus all;
    memset(&all, 0xff, sizeof all);
    return all;
}

xr_cpus xr_cpus_and(const xr_cpus *a, const xr_cpus *b)
{
    xr_cpus result;
    for (size_t i = 0; i < XR_COUNT_OF(result.words); i++)
        result.words[i] = a->words[i] & b->words[i];
    return result;
}

xr_cpus xr_cpus_or(const xr_cpus *a, const xr_cpus *b)
{
    xr_cpus result;
    for (size_t i = 0; i < XR_COUNT_OF(result.words); i++)
        result.words[i] = a->words[i] | b->words[i];
    return result;
}

xr_cpus xr_cpus_without(const xr_cpus *a, const xr_cpus *b)
{
    xr_cpus result;
    for (size_t i = 0; i < XR_COUNT_OF(result.words); i++)
        result.words[i] = a->words[i] & ~b->words[i];
    return result;
}

int xr_cpus_count(const xr_cpus *cpus)
{
    int count = 0;
    for (size_t i = 0; i < XR_COUNT_OF(cpus->words); i++)
        count += __builtin_popcountl(cpus->words[i]);
    return count;
}

bool xr_cpus_overlap(const xr_cpus *a, const xr_cpus *b)
{
    xr_cpus both = xr_cpus_and(a, b);
    return xr_cpus_count(&both) > 0;
}

bool xr_cpus_within(const xr_cpus *part, const xr_cpus *whole)
{
    xr_cpus outside = xr_cpus_without(part, whole);
    return xr_cpus_count(&outside) == 0;
}

static const char *skip_spaces(const char *text)
{
    return text + strspn(text, " \t\r\n");
}

static bool read_cpu(const char **text, unsigned long *cpu)
{
    const char *start = skip_spaces(*text);
    if (!isdigit((unsigned char)*start))
        return false;
    char *end;
    *cpu = strtoul(start, &end, 10);
    *text = skip_spaces(end);
    return *cpu < XR_CPUS_MAX;
}

bool xr_cpus_parse_list(const char *text, xr_cpus *cpus)
{
    *cpus = (xr_cpus){0};
    if (*skip_spaces(text) == '\0')
        return true;
    do {
        unsigned long first;
        if (!read_cpu(&text, &first))
            return false;
        unsigned long last = first;
        if (*text == '-' && (text++, !read_cpu(&text, &last) || last < first))
            return false;
        for (unsigned long cpu = first; cpu <= last; cpu++)
            cpus->words[cpu / XR_CPUS_WORD_BITS] |= 1UL << (cpu % XR_CPUS_WORD_BITS);
    } while (*text++ == ',');
    return text[-1] == '\0';
}

bool xr_cpus_parse_mask(const char *text, xr_cpus *cpus)
{
    *cpus = (xr_cpus){0};
    size_t lowest = 0;
    for (const char *at = text; *at != '\0'; at++)
        lowest += *at == ',' ? GROUP_BITS : 0;

    for (text = skip_spaces(text);; lowest -= GROUP_BITS) {
        if (strncmp(text, "0x", 2) == 0)
            text += 2;
        size_t digits = strspn(text, "0123456789abcdefABCDEF");
        unsigned long group = digits > 0 ? strtoul(text, NULL, 16) : 0;
        if (digits > GROUP_BITS / 4 || (group != 0 && lowest >= XR_CPUS_MAX))
            return false;
        if (group != 0)
            cpus->words[lowest / XR_CPUS_WORD_BITS] |= group << (lowest % XR_CPUS_WORD_BITS);
        text = skip_spaces(text + digits);
        if (*text != ',')
            return *text == '\0';
        text = skip_spaces(text + 1);
    }
}

void xr_text_add_cpus(xr_text *text, const xr_cpus *cpus)
{
    const char *separator = "";
    for (int cpu = 0; cpu < XR_CPUS_MAX; cpu++) {
        if (!has(cpus, cpu))
            continue;
        int first = cpu;
        while (has(cpus, cpu + 1))
            cpu++;
        xr_text_add(text, "%s%d", separator, first);
        if (cpu > first)
            xr_text_add(text, "-%d", cpu);
        separator = ",";
    }
}

char *xr_cpus_to_string(const xr_cpus *cpus)
{
    size_t capacity = (size_t)xr_cpus_count(cpus) * strlen("8191,") + 1;
    char *list = malloc(capacity);
    if (list != NULL) {
        xr_text text = xr_text_over(list, capacity);
        xr_text_add_cpus(&text, cpus);
    }
    return list;
}

bool xr_cpus_of_thread(int thread, xr_cpus *cpus)
{
    *cpus = (xr_cpus){0};
    return numa_sched_getaffinity(thread, &(struct bitmask){XR_CPUS_MAX, cpus->words}) >= 0;
}

bool xr_cpus_set_thread(int thread, const xr_cpus *cpus)
{
    xr_cpus copy = *cpus;
    return numa_sched_setaffinity(thread, &(struct bitmask){XR_CPUS_MAX, copy.words}) == 0;
}
