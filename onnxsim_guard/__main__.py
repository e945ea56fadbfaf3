from onnxsim_guard.cli.supervisor import main

if __name__ == "__main__":
    main()
