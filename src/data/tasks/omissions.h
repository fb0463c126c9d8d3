/* Templates skip what they have no form for, without a word. A model would then learn to answer
 * a question that it is not shown. */
#ifndef YK_DATA_TASKS_OMISSIONS_H
#define YK_DATA_TASKS_OMISSIONS_H

#include "data/tasks/conversation.h"

/* Fails if the template leaves out the tools, the documents, or a message that is not a reply. */
int yk_check_omissions(const yk_conversation *conversation);

#endif
