/* An intrusive list, newest first. A zeroed list is empty, and a zeroed link is in no list. */
#ifndef XR_BASE_LIST_H
#define XR_BASE_LIST_H

#include <stddef.h>

typedef struct xr_link {
    struct xr_link *next;
    struct xr_link **previous_next;
} xr_link;

typedef struct {
    xr_link *first;
} xr_list;

static inline void xr_list_push(xr_list *list, xr_link *link)
{
    *link = (xr_link){.next = list->first, .previous_next = &list->first};
    if (link->next != NULL)
        link->next->previous_next = &link->next;
    list->first = link;
}

static inline void xr_list_remove(xr_link *link)
{
    if (link->previous_next == NULL)
        return;
    *link->previous_next = link->next;
    if (link->next != NULL)
        link->next->previous_next = link->previous_next;
    *link = (xr_link){0};
}

/* An item's link is its first member, named `link`. The body may remove or free the current item. */
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments form a declaration
#define XR_LIST_FOR_EACH(type, item, list)                                                                   \
    for (type *item = (type *)(list)->first, *item##_next;                                                   \
         item != NULL && (item##_next = (type *)item->link.next, 1); item = item##_next)
// NOLINTEND(bugprone-macro-parentheses)

#endif
