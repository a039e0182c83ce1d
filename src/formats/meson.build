library_sources += files('df_calls.c', 'df_expression.c', 'df_read.c', 'df_scan.c', 'df_write.c')
library_sources += files('assumptions.c', 'load.c', 'shapes_report.c')
subdir('onnx')
library_sources += files('plan_dot.c', 'plan_json.c', 'plan_report.c', 'plan_text.c', 'plan_traffic.c')
