library_sources += files(
  'plan_dot.c',
  'plan_json.c',
  'plan_report.c',
  'plan_text.c',
  'plan_traffic.c',
  'plan_work.c',
  'shapes.c',
)
