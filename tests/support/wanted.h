/* Taking a candidate by the words of its variant, in place of the one that the cost model ranks first. */
#pragma once

#include "base/text.h"
#include "cli/runner.h"

/* Whether the words occur in the variants. A * among them stands for any text. */
bool variants_say(const char *variants, const char *words);

/* Has each step of an open runner take its best candidate that says the words, and returns whether any has one. Appends
 * the variants that it looked at. Call it before the runner has any input. */
bool take_wanted(cli_runner *runner, const char *words, df_text *seen);
