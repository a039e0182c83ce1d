/* Reads a command's arguments by its table of options, and prints its help from the same table. */
#include "cli/cli.h"

#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

struct cli_setting {
  const char *name, *value;
};

enum { MOST_OPTIONS = 24, OPERAND = 1, FIRST_CODE = 256 };

typedef struct option_list {
  int count;
  cli_option items[MOST_OPTIONS];
} option_list;

static option_list list_options(const cli_command *command) {
  option_list list = {0};
  for (const cli_option *option = command->options; option && option->name; option++)
    list.items[list.count++] = *option;
  if (command->takes_graph) {
    list.items[list.count++] = (cli_option){"assume", "CONDITION", "take it as a fact, such as 'H % 8 == 0'", 0, true};
    list.items[list.count++] = (cli_option){"set", "NAME=VALUE", "make an input a constant, such as flag=1", 0, true};
    list.items[list.count++] = (cli_option){"cache-room", "N", "let a model's caches grow to N in place", 0, false};
    list.items[list.count++] = (cli_option){"dims", "B=8,S=512", "example sizes; the plan stays symbolic", 0, true};
  }
  list.items[list.count++] = (cli_option){"help", NULL, "print this help", 'h', false};
  return list;
}

static void print_help(const cli_command *command, const option_list *list) {
  enum { HELP_COLUMN = 28 };
  printf("usage: dimfuse %s%s%s\n\n%s\noptions:\n", command->name, *command->usage ? " " : "", command->usage,
         command->description);
  for (const cli_option *option = list->items; option < list->items + list->count; option++) {
    int width = option->letter ? printf("  -%c, ", option->letter) : printf("      ");
    width += printf("--%s %s", option->name, option->argument ? option->argument : "");
    printf("%*s%s%s\n", width < HELP_COLUMN ? HELP_COLUMN - width : 1, "", option->help,
           option->repeats ? " (repeats)" : "");
  }
}

static void take_operand(cli_call *cli, const char *argument) {
  const cli_command *command = cli->command;
  if (!command->operand)
    cli_fail(cli, "%s takes no argument, but got %s", command->name, cli_quote(cli, argument));
  else if (cli->operand)
    cli_fail(cli, "%s takes one %s, but got %s and %s; put quotes around one that has spaces\nusage: dimfuse %s %s",
             command->name, command->operand, cli_quote(cli, cli->operand), cli_quote(cli, argument), command->name,
             command->usage);
  cli->operand = argument;
}

static void take_option(cli_call *cli, const option_list *list, int code) {
  for (int i = 0; i < list->count; i++) {
    const cli_option *option = &list->items[i];
    if (code != FIRST_CODE + i && code != option->letter) continue;
    if (option->argument && !option->repeats && cli_flag(cli, option->name))
      cli_fail(cli, "--%s is given twice", option->name);
    cli->settings[cli->setting_count++] = (struct cli_setting){option->name, option->argument ? optarg : ""};
  }
}

/* A claim or a dim may start with a minus sign, as "-a <= 0" does. The commands that take one have no short option but
 * -h. */
static bool is_negated_question(const cli_command *command, const char *argument) {
  return command->operand_is_optional && argument[0] == '-' && argument[1] != '-' && strcmp(argument, "-h") != 0;
}

/* getopt_long also takes the start of a name, which a new option could then make ambiguous. */
static bool is_abbreviated(const char *argument, const struct option *found) {
  return strcspn(argument + 2, "=") != strlen(found->name);
}

static void read_arguments(cli_call *cli, const option_list *list, int argc, char **argv) {
  struct option longs[MOST_OPTIONS + 1] = {{0}};
  char shorts[2 * MOST_OPTIONS + 3] = "-:", *end = shorts + 2;
  for (int i = 0; i < list->count; i++) {
    const cli_option *option = &list->items[i];
    longs[i] = (struct option){option->name, option->argument ? required_argument : no_argument, NULL, FIRST_CODE + i};
    if (option->letter) *end++ = option->letter;
    if (option->letter && option->argument) *end++ = ':';
  }
  while (optind < argc && !cli_failed(cli)) {
    const char *argument = argv[optind];
    if (is_negated_question(cli->command, argument)) {
      take_operand(cli, argv[optind++]);
      continue;
    }
    int code = getopt_long(argc, argv, shorts, longs, NULL);
    if (code == -1) break;
    if (code == OPERAND)
      take_operand(cli, optarg);
    else if (code == ':')
      cli_fail(cli, "%s needs an argument; see 'dimfuse %s --help'", argument, argv[0]);
    else if (code == '?' || (code >= FIRST_CODE && is_abbreviated(argument, &longs[code - FIRST_CODE])))
      cli_fail(cli, "%s has no option %s; see 'dimfuse %s --help'", argv[0], argument, argv[0]);
    else
      take_option(cli, list, code);
  }
  while (optind < argc && !cli_failed(cli)) take_operand(cli, argv[optind++]);
}

bool cli_parse(cli_call *cli, int argc, char **argv) {
  const cli_command *command = cli->command;
  option_list list = list_options(command);
  size_t most_settings = 0; /* letters may be run together, as in -hh */
  for (int i = 0; i < argc; i++) most_settings += strlen(argv[i]);
  cli->settings = cli_allocate(cli, most_settings, sizeof *cli->settings);
  if (cli->settings) read_arguments(cli, &list, argc, argv);
  if (cli_failed(cli)) return false;
  if (cli_flag(cli, "help")) {
    print_help(command, &list);
    return false;
  }
  if (command->operand && !command->operand_is_optional && !cli->operand)
    cli_fail(cli, "%s needs a %s; see 'dimfuse %s --help'", command->name, command->operand, command->name);
  return !cli_failed(cli);
}

const char *cli_nth_value(const cli_call *cli, const char *name, int n) {
  for (int i = 0; i < cli->setting_count; i++)
    if (strcmp(cli->settings[i].name, name) == 0 && n-- == 0) return cli->settings[i].value;
  return NULL;
}

const char *cli_value(const cli_call *cli, const char *name) { return cli_nth_value(cli, name, 0); }

bool cli_flag(const cli_call *cli, const char *name) { return cli_value(cli, name) != NULL; }

int64_t cli_number(cli_call *cli, const char *name, int64_t least, int64_t most, int64_t otherwise) {
  return cli_nth_number(cli, name, 0, least, most, otherwise);
}

int64_t cli_nth_number(cli_call *cli, const char *name, int n, int64_t least, int64_t most, int64_t otherwise) {
  const char *text = cli_nth_value(cli, name, n);
  if (!text) return otherwise;
  char *end;
  errno = 0;
  int64_t number = strtoll(text, &end, 10);
  if (end > text && !*end && !errno && number >= least && number <= most) return number;
  cli_fail(cli, "--%s takes a whole number from %" PRId64 " up to %" PRId64 ", not %s", name, least, most,
           cli_quote(cli, text));
  return otherwise;
}
