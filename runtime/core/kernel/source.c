/* This reads tokens and no grammar: whatever it does not understand is left for the compiler to judge. */
#include "core/kernel/source.h"

#include "base/text.h"

#include <ctype.h>
#include <string.h>

enum { NAMESPACE_DEPTH_MAX = 16 };

typedef struct {
    const char *start;
    size_t length; /* 0 at the end of the source */
} token;

typedef struct {
    const char *at;
    const char *copied; /* the output has the source up to here */
    FILE *output;
    xr_source_facts *facts;
    const char *wanted;

    int depth; /* of braces */
    struct {
        token name;
        int depth;
    } namespaces[NAMESPACE_DEPTH_MAX];
    int namespace_count;
    bool in_template;
    const char *bounds; /* just after the __launch_bounds__ of the kernel at hand, or NULL */
    bool is_cuda;

    xr_text kernels; /* all their names, for messages */
    bool found, is_ambiguous, found_template;
} scanner;

/* Every backend's prelude has what a kernel can use of these. */
static const char *const provided_headers[] = {
    "assert.h", "cassert",  "cfloat", "climits",     "cmath",       "cstddef",    "cstdint",
    "cstdio",   "cstring",  "cuda.h", "cuda_bf16.h", "cuda_fp16.h", "cuda_fp8.h", "cuda_runtime.h",
    "float.h",  "limits.h", "math.h", "stddef.h",    "stdint.h",    "stdio.h",    "string.h",
};

static bool is(token word, const char *text)
{
    return word.length == strlen(text) && memcmp(word.start, text, word.length) == 0;
}

static bool is_one_of(token word, const char *const *texts, size_t count)
{
    while (count > 0 && !is(word, texts[count - 1]))
        count--;
    return count > 0;
}

static bool is_word_character(char character)
{
    return isalnum((unsigned char)character) || character == '_';
}

static bool is_identifier(token word)
{
    return is_word_character(word.start[0]) && !isdigit((unsigned char)word.start[0]);
}

/* Writes `text` in place of `old`, which may be empty. */
static void replace(scanner *self, token old, const char *text)
{
    fwrite(self->copied, 1, (size_t)(old.start - self->copied), self->output);
    fputs(text, self->output);
    self->copied = old.start + old.length;
}

static const char *skip_comment(const char *at)
{
    if (at[0] == '/' && at[1] == '/')
        return strchrnul(at, '\n');
    if (at[0] != '/' || at[1] != '*')
        return at;
    const char *end = strstr(at + 2, "*/");
    return end == NULL ? strchr(at, '\0') : end + 2;
}

static const char *skip_literal(const char *at)
{
    char quote = *at++;
    while (*at != '\0' && *at != '\n' && *at != quote)
        at += at[0] == '\\' && at[1] != '\0' ? 2 : 1;
    return at + (*at == quote);
}

static void read_directive(scanner *self)
{
    const char *start = self->at;
    const char *at = start + 1 + strspn(start + 1, " \t");
    if (xr_starts_with(at, "include")) {
        at += strlen("include") + strspn(at + strlen("include"), " \t");
        const char *name = at + (*at == '<' || *at == '"');
        token header = {name, strcspn(name, ">\"\n")};
        const char *end = name + header.length;
        if (*end != '\0' && *end != '\n' &&
            is_one_of(header, provided_headers, XR_COUNT_OF(provided_headers)))
            replace(self, (token){start, (size_t)(end + 1 - start)}, "");
        else
            self->facts->includes_files |= at[0] != '<' || name[0] == '/';
    }
    while (*at != '\0' && *at != '\n') {
        const char *after = *at == '"' ? skip_literal(at) : skip_comment(at);
        if (after != at)
            at = after;
        else if (*at++ == '\\')
            at += strncmp(at, "\r\n", 2) == 0 ? 2 : *at == '\n';
    }
    self->at = at;
}

static token next(scanner *self)
{
    const char *before;
    do {
        before = self->at;
        self->at = skip_comment(self->at + strspn(self->at, " \t\r\n\f\v"));
        if (*self->at == '#')
            read_directive(self);
    } while (before != self->at);
    const char *start = self->at;
    if (*start == '"' || *start == '\'') {
        self->at = skip_literal(start);
    } else if (is_word_character(*start)) {
        /* A number may have separators: 1'000. */
        while (is_word_character(*self->at) || (*self->at == '\'' && isdigit((unsigned char)*start)))
            self->at++;
    } else {
        self->at += *start != '\0';
    }
    token word = {start, (size_t)(self->at - start)};
    if (is(word, "__launch_bounds__"))
        self->bounds = self->at;
    return word;
}

static int nesting_change(token word)
{
    return word.length != 1 ? 0 : strchr("(<[{", *word.start) ? 1 : strchr(")>]}", *word.start) ? -1 : 0;
}

static void skip_parentheses(scanner *self)
{
    for (int depth = 1; depth > 0;) {
        token word = next(self);
        depth += word.length == 0 ? -depth : is(word, "(") - is(word, ")");
    }
}

typedef struct {
    token names[XR_PARAMETERS_MAX];
    int count;
    int comm_index;
} parameter_list;

/* A parameter's name is its last word, if a type has come before that. */
static void read_parameters(scanner *self, parameter_list *list)
{
    static const char *const qualifiers[] = {"const",        "volatile",   "struct",
                                             "__restrict__", "__restrict", "__grid_constant__"};
    static const char *const types[] = {"char", "short", "int", "long", "unsigned", "signed", "double"};
    *list = (parameter_list){.comm_index = -1};
    token name = {"", 0};
    bool has_type = false;
    bool in_default = false;
    int depth = 0;
    for (token word = next(self), last = name; word.length > 0; last = word, word = next(self)) {
        if (depth == 0 && (is(word, ",") || is(word, ")"))) {
            if (list->count < XR_PARAMETERS_MAX)
                list->names[list->count++] = name;
            if (is(word, ")"))
                return;
            name = (token){"", 0};
            has_type = in_default = false;
            continue;
        }
        in_default |= is(word, "=");
        depth += in_default ? is(word, "(") - is(word, ")") : nesting_change(word);
        if (depth > 0 || in_default || !is_identifier(word) ||
            is_one_of(word, qualifiers, XR_COUNT_OF(qualifiers)))
            continue;
        if (has_type && !is(last, ":") && !is_one_of(word, types, XR_COUNT_OF(types)))
            name = word;
        else if (is(word, "Comm") && list->count < XR_PARAMETERS_MAX)
            list->comm_index = list->count;
        has_type = true;
    }
}

/* Reads up to the parenthesis that opens a kernel's parameters, and gives the name before it. */
static token read_kernel_name(scanner *self)
{
    token name = {"", 0};
    for (token word = next(self); word.length > 0 && !is(word, ";"); word = next(self)) {
        bool is_attribute = name.length > 4 && strncmp(name.start, "__", 2) == 0 &&
                            strncmp(name.start + name.length - 2, "__", 2) == 0;
        if (is(word, "(") && !is_attribute)
            return name;
        if (is(word, "("))
            skip_parentheses(self);
        else if (is_identifier(word))
            name = word;
    }
    return (token){"", 0};
}

/* No attribute can carry the bounds to the host backend, so they are repeated in the body, on one line. */
static void repeat_bounds(const scanner *self)
{
    /* After a directive, they may be meant for a GPU alone. */
    if (self->is_cuda || self->bounds == NULL ||
        memchr(self->bounds, '#', (size_t)(self->at - self->bounds)) != NULL)
        return;
    scanner again = {.at = self->bounds};
    fputs(" XR_NOTE_BOUNDS", self->output);
    int depth = 0;
    do {
        const char *gap = again.at;
        token word = next(&again);
        fprintf(self->output, "%s%.*s", word.start > gap ? " " : "", (int)word.length, word.start);
        depth += is(word, "(") - is(word, ")");
    } while (depth > 0 && again.at < self->at);
}

static xrun_status note_kernel(scanner *self, token name, const parameter_list *list)
{
    xr_source_facts *facts = self->facts;
    char full[XR_KERNEL_NAME_MAX];
    xr_text text = xr_text_over(full, sizeof(full));
    for (int i = 0; i < self->namespace_count; i++)
        xr_text_add(&text, "%.*s::", (int)self->namespaces[i].name.length, self->namespaces[i].name.start);
    xr_text_add(&text, "%.*s", (int)name.length, name.start);
    /* The branches of an #if may each define it. */
    if (self->found && strcmp(full, facts->name) == 0) {
        repeat_bounds(self);
        return XRUN_OK;
    }
    xr_text_add(&self->kernels, "%s%s", self->kernels.length > 0 ? ", " : "", full);
    if (self->wanted != NULL) {
        token base = {self->wanted, strcspn(self->wanted, "< ")};
        if (!is(base, full) &&
            !(base.length == name.length && memcmp(base.start, name.start, name.length) == 0))
            return XRUN_OK;
    }
    self->is_ambiguous = self->found;
    if (self->found)
        return XRUN_OK;
    repeat_bounds(self);
    self->found = true;
    self->found_template = self->in_template;
    memcpy(facts->name, full, sizeof(full));
    facts->comm_index = list->comm_index;
    for (int i = 0; i < list->count; i++) {
        token parameter = list->names[i];
        if ((facts->parameter_names[facts->parameter_count++] = strndup(parameter.start, parameter.length)) ==
            NULL)
            return xr_out_of_memory();
    }
    return XRUN_OK;
}

static xrun_status read_kernel(scanner *self)
{
    token name = read_kernel_name(self);
    parameter_list list;
    if (name.length == 0)
        return XRUN_OK;
    read_parameters(self, &list);
    token word = next(self);
    while (word.length > 0 && !is(word, "{") && !is(word, ";"))
        word = next(self);
    if (!is(word, "{"))
        return XRUN_OK;
    self->depth++;
    token comm =
        list.comm_index < 0 || list.comm_index >= list.count ? (token){"", 0} : list.names[list.comm_index];
    replace(self, word, "{");
    fprintf(self->output, " ::xr::enter(%.*s);", (int)comm.length, comm.start);
    return note_kernel(self, name, &list);
}

/* `extern __shared__ T name[];` becomes `T (*const name) = ::xr::DynamicShared();`. */
static void rewrite_dynamic_shared(scanner *self)
{
    for (token word = next(self), last = word; word.length > 0; last = word, word = next(self)) {
        if (is(word, "__shared__") || is(word, "extern")) {
            replace(self, word, "");
        } else if (is(word, "[") && is_identifier(last) && last.start >= self->copied) {
            replace(self, (token){last.start, 0}, "(*const ");
            replace(self, word, "");
            replace(self, next(self), ")");
        } else if (is(word, ";")) {
            replace(self, word, " = ::xr::DynamicShared();");
            return;
        }
    }
}

/* The two keywords may come in either order. */
static bool declares_dynamic_shared(const scanner *self, token word)
{
    const char *other = is(word, "extern") ? "__shared__" : is(word, "__shared__") ? "extern" : NULL;
    const char *at = self->at;
    for (size_t length = 1; other != NULL && length > 0; at += length) {
        at += strspn(at, " \t\r\n");
        for (length = 0; is_word_character(at[length]);)
            length++;
        if (is((token){at, length}, other))
            return true;
        if (at[length] == '(') /* of __align__ */
            length += strcspn(at + length, ");") + (strpbrk(at + length, ");") != NULL);
    }
    return false;
}

static void follow_scopes(scanner *self, token word, token last, token before_last)
{
    if (is(word, "{") && is(before_last, "namespace") && is_identifier(last) &&
        self->namespace_count < NAMESPACE_DEPTH_MAX) {
        self->namespaces[self->namespace_count].name = last;
        self->namespaces[self->namespace_count++].depth = self->depth;
    }
    self->depth += is(word, "{") - is(word, "}");
    if (is(word, "}") && self->namespace_count > 0 &&
        self->namespaces[self->namespace_count - 1].depth == self->depth)
        self->namespace_count--;
    self->in_template = is(word, "template") || (self->in_template && !is(word, ";") && !is(word, "}"));
}

static xrun_status choose_kernel(const scanner *self)
{
    xr_source_facts *facts = self->facts;
    if (self->kernels.length == 0)
        return xr_fail(XRUN_ERROR_ARGUMENT, "the source defines no __global__ function outside a macro");
    if (!self->found)
        return xr_fail(XRUN_ERROR_ARGUMENT, "the source has no kernel named %s, but it has %s", self->wanted,
                       self->kernels.data);
    if (self->is_ambiguous)
        return xr_fail(XRUN_ERROR_ARGUMENT, "the source has several kernels, so `name` must pick one of %s",
                       self->kernels.data);
    const char *arguments = self->wanted == NULL ? "" : strchrnul(self->wanted, '<');
    if (self->found_template && arguments[0] == '\0')
        return xr_fail(XRUN_ERROR_ARGUMENT,
                       "the kernel is a template, so `name` must give its arguments: %s<...>", facts->name);
    size_t length = strlen(facts->name);
    if (length + strlen(arguments) >= sizeof(facts->name) - 1)
        return xr_fail(XRUN_ERROR_ARGUMENT, "the kernel's name is longer than %zu characters",
                       sizeof(facts->name) - 2);
    memcpy(facts->name + length, arguments, strlen(arguments) + 1);
    return XRUN_OK;
}

xrun_status xr_source_prepare(const char *source, const char *name, bool is_cuda, FILE *output,
                              xr_source_facts *facts)
{
    char kernels[1024];
    *facts = (xr_source_facts){0};
    scanner self = {source,
                    source,
                    output,
                    facts,
                    name,
                    .is_cuda = is_cuda,
                    .kernels = xr_text_over(kernels, sizeof(kernels))};
    token last = {"", 0};
    token before_last = last;
    for (token word = next(&self); word.length > 0; before_last = last, last = word, word = next(&self)) {
        follow_scopes(&self, word, last, before_last);
        if (is(word, "__global__")) {
            XR_TRY(read_kernel(&self));
            self.bounds = NULL;
        } else if (!is_cuda && declares_dynamic_shared(&self, word)) {
            replace(&self, word, "");
            rewrite_dynamic_shared(&self);
        }
    }
    replace(&self, (token){self.at, 0}, "\n");
    return choose_kernel(&self);
}
