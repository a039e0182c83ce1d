folder = package_folder / 'torch/_partition'
foreach name : ['__init__.py', 'attention.py', 'batches.py', 'causal.py', 'chains.py', 'counters.py', 'depthwise.py',
                'editing.py', 'first_layers.py', 'fused_attention.py', 'interpolation.py', 'layouts.py', 'nodes.py',
                'padding.py', 'pools.py', 'releases.py', 'saving.py', 'schedule.py', 'seeds.py', 'siblings.py',
                'simplify.py', 'unaligned.py', 'updates.py']
  python_package += custom_target(input: name, kwargs: copied + in_package + {'install_dir': folder})
endforeach
